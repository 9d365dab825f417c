"""Time and memory to read a survey, at the size of the real ones and at ten times that.

python -m benchmarks.tables
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import polars as pl

from benchmarks.harness import SITES, print_table, scratch_folder

_READ = """
import json, resource, sys, time
from radiofix.tables import read_survey
started_s = time.process_time()
survey = read_survey(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([len(survey.scans.ap), time.process_time() - started_s, peak]))
"""
_RSS_BYTES = 1 if sys.platform == "darwin" else 1024
CASES = [
    ("mall", "parquet"),
    ("mall", "csv"),
    ("office-ble", "csv"),
    ("campus", "wide.csv"),
]


def write(site: str, copies: int, path: Path) -> None:
    """The same survey on as many days."""
    survey = pl.read_parquet(SITES / site / "survey.parquet")
    scans = survey["scan"].max() + 1
    if path.name == "wide.csv":
        survey = survey.pivot("ap", values="rssi").with_columns(
            pl.col("^WAP.*$").fill_null(100).cast(pl.Int8)
        )
    days = pl.concat(
        survey.lazy().with_columns(pl.col("scan") + day * scans, pl.col("time") + pl.duration(days=day))
        for day in range(copies)
    )
    {".parquet": days.sink_parquet, ".csv": days.sink_csv, ".jsonl": days.sink_ndjson}[path.suffix](path)


def rows() -> Iterator[list[str]]:
    for site, form in CASES:
        for copies in (1, 10):
            with scratch_folder() as folder:
                path = folder / (form if "." in form else f"long.{form}")
                # Elsewhere, because on Linux a child's peak memory starts from its parent's.
                with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:
                    elsewhere.submit(write, site, copies, path).result()
                answer = subprocess.run(
                    [sys.executable, "-c", _READ, path], check=True, stdout=subprocess.PIPE
                )
                readings, cpu_s, peak = json.loads(answer.stdout)
                sizes = (f"{size / 1e6:,.0f}" for size in (path.stat().st_size, peak * _RSS_BYTES))
                yield [f"{site} × {copies}", path.name, f"{readings:,}", f"{cpu_s:.1f}", *sizes]


if __name__ == "__main__":
    if not SITES.is_dir():
        sys.exit(f"The real surveys are not in {SITES}")
    print_table("Reading a survey", ["Survey", "Form", "Readings", "CPU s", "File MB", "Peak MB"], rows())
