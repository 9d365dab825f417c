"""Quotes in CSV as loggers write them: an inch mark, or a network's name in quotes, with no escaping."""

import csv
import io
import mmap
import re
from contextlib import ExitStack
from itertools import islice, tee
from pathlib import Path

from radiofix.errors import RadiofixError
from radiofix.tables.sheet import Content, open_text


def well_quoted(name: str, content: Content, separator: str) -> Content:
    """The same lines, quoted as polars needs. A quote inside a cell is text, as it is to a spreadsheet."""
    edge = re.escape(separator) + r"\r\n"
    quoted_cell = rf'(?<![^{edge}])"(?:[^"]++|"")*+"(?![^{edge}])'
    is_regular = re.compile(rf'(?:\xef\xbb\xbf"[^"]*+")?(?:[^"]*+{quoted_cell})*+[^"]*+'.encode()).fullmatch
    with ExitStack() as stack:
        whole: bytes | mmap.mmap
        if isinstance(content, Path):
            file = stack.enter_context(content.open("rb"))
            whole = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            whole = content
        if whole.find(b'"') < 0 or is_regular(whole):
            return content

        lines, raw_lines = tee(stack.enter_context(open_text(content)))
        reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), 0
        writer = csv.writer(rewritten := io.StringIO(), delimiter=separator)
        try:
            for cells in reader:
                raw = "".join(islice(raw_lines, reader.line_num - done))
                if re.search(r"[\r\n]", "".join(cells)) and not is_regular(raw.encode()):
                    raise csv.Error
                writer.writerow(cells)
                done = reader.line_num
        except csv.Error:
            raise RadiofixError(
                f"{name}, line {done + 1}: a quote opens a cell and is not closed. Remove it."
            ) from None
        return rewritten.getvalue().encode()
