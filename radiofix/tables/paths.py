"""From a path to its sheets. A path may run on into an archive, and may end in wildcards."""

import csv
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath

import polars as pl

from radiofix.errors import RadiofixError, listed
from radiofix.files import split_pattern
from radiofix.tables import uji_library
from radiofix.tables.formats import read_sheet
from radiofix.tables.sheet import Content, Hints, Sheet

MAX_UNPACKED_BYTES = 2 << 30
_DAMAGE = (
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error, UnicodeError),
    *(zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError),
    RuntimeError,  # a zip with a password, or packed in an unknown way
)
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_TABLES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".jsons")
_LIBRARY_DEPTH = 4  # UJI_LIB_DB/db/01/trn01rss.csv

Members = Iterator[tuple[str, Callable[[], Content]]]


@contextmanager
def read_errors(source: str) -> Iterator[None]:
    """Turns what a library raises for a damaged file into our error."""
    try:
        yield
    except (OSError, *_DAMAGE) as error:
        cause = (
            getattr(error, "strerror", None)
            or "it is damaged, locked, or not what its name says. Save it again"
        )
        raise RadiofixError(f"{source} cannot be read: {cause}.") from error


def sheets_at(path: Path, hints: Hints, test: bool) -> Iterator[Sheet]:
    path = path.expanduser()
    base, pattern = split_pattern(path)
    if base.is_dir():
        members = _in_folder(base, pattern)
    elif base.name.lower().endswith(_ARCHIVES):
        members = _in_archive(base)
    elif pattern:
        raise RadiofixError(f"{path} does not exist.")
    else:
        # A pipe can be read only once.
        yield _unzipped_sheet(path, path if path.is_file() else path.read_bytes(), hints)
        return

    library: list[tuple[str, Content]] = []
    tables: dict[str, Content] = {}
    is_library = False
    ending = pattern.removeprefix("**/")  # `match` starts from the right, and takes ** for exactly one folder
    for member, read in members:
        if PurePosixPath(member).name.startswith((".", "~$")):  # macOS's ._ twins, and Excel's lock files
            continue
        if uji_library.FILE.fullmatch(member):
            is_library = True
            if uji_library.is_chosen(member, pattern, test):
                library.append((member, read()))
        elif PurePosixPath(member).match(ending) if pattern else member.lower().endswith(_TABLES):
            tables[member] = read()
    if library:
        yield uji_library.library_sheet(str(path), library)
    elif is_library and "." not in pattern:
        raise RadiofixError(f"{path} matches none of the UJI Library's sets. Choose as in {base}/02/trn01.")
    else:
        for member in sorted(tables) if pattern and tables else [_only_table(path, list(tables), test)]:
            yield _unzipped_sheet(base / member, tables[member], hints)


def _unzipped_sheet(path: Path, content: Content, hints: Hints) -> Sheet:
    if path.suffix.lower() == ".gz":
        with gzip.open(io.BytesIO(content) if isinstance(content, bytes) else content) as packed:
            content = packed.read(MAX_UNPACKED_BYTES + 1)
        _check_size(path, len(content))
        path = path.with_suffix("")
    return read_sheet(str(path), content, hints)


def _only_table(path: Path, members: list[str], test: bool) -> str:
    by_name = {PurePosixPath(member).name: member for member in members}
    if {"trainingData.csv", "validationData.csv"} <= by_name.keys():  # UJIIndoorLoc
        return by_name["validationData.csv" if test else "trainingData.csv"]
    if len(members) > 1:
        raise RadiofixError(f"{path} holds {listed(sorted(members))}. Choose, as in {path / min(members)}.")
    if not members:
        raise RadiofixError(f"{path} holds no table." if path.exists() else f"{path} does not exist.")
    return members[0]


def _in_folder(folder: Path, pattern: str) -> Members:
    """The Library's files by their whole paths, which hold their months; other tables by relative ones."""
    if "." not in pattern:
        depths = (folder.glob("*/" * depth + "t??[0-9][0-9]???.csv") for depth in range(_LIBRARY_DEPTH))
        for file in chain.from_iterable(depths):
            yield file.resolve().as_posix(), file.resolve
    for file in folder.glob(pattern) if pattern else chain(folder.glob("*"), folder.glob("*/*Data.csv")):
        if file.is_file():
            yield file.relative_to(folder).as_posix(), file.resolve


def _in_archive(path: Path) -> Members:
    """Members are read into memory, never onto the disk."""
    total = 0

    def counted(size: int, read: Callable[[], bytes]) -> bytes:
        nonlocal total
        total += size
        _check_size(path, total)
        return read()

    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, partial(counted, entry.file_size, partial(zipped.read, entry))
    else:
        with tarfile.open(path) as tar:
            for info in tar:
                if info.isfile() and (stream := tar.extractfile(info)):
                    yield info.name, partial(counted, info.size, stream.read)


def _check_size(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise RadiofixError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB. Unpack it first.")
