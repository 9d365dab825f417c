"""What history costs the worker and the recorder, in CPU, under simulated traffic at its own pace.

python -m benchmarks.history_costs [worker | recorder]
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import uvloop

from benchmarks.harness import Pipeline, broker, pipeline, print_table, scratch_folder
from radiofix.engine.engine import Engine
from radiofix.history.tables import Tables
from radiofix.kafka.topics import ensure_topics
from radiofix.models.estimator import Training
from radiofix.models.folder import load_model, save_model
from radiofix.models.model import fit_model
from radiofix.service.clock import now_ms
from radiofix.signals.wire import encode_scans
from radiofix.simulator import Crowd, grid_survey, office, write_site
from radiofix.site.site import read_site

WORLD = office()
_TICK_MS = 100


def _ticks(start_ms: int, seconds: int) -> Iterator[int]:
    for tick_ms in range(start_ms, start_ms + 1000 * seconds, _TICK_MS):
        time.sleep(max(tick_ms + _TICK_MS - now_ms(), 0) / 1000)
        yield tick_ms


def _used_s(line: Pipeline) -> float:
    return float(line.cpu_s()[0])


def worker_rows(kafka: str, folder: Path, devices: int = 2_000, seconds: int = 30) -> Iterator[list[str]]:
    """Two workers read the same scans side by side, so that both meet the same machine."""
    with pipeline(kafka) as without, pipeline(kafka) as with_history:
        lines = {"none": without, "all": with_history}
        for record, line in lines.items():
            options = ("--site", folder / "site.toml", "--metrics-port", 0, "--record", record)
            worker = line.start("radiofix", "worker", folder / "model", *options)
            line.wait_until(lambda worker=worker: "Ready" in worker.output())
        crowd, before_s = Crowd(WORLD, devices, walking=0.2), []
        crowd.between(0, 1)
        for number, tick_ms in enumerate(_ticks(now_ms(), seconds + 10)):
            if number == 10_000 // _TICK_MS:  # the tracks have settled
                before_s = list(map(_used_s, lines.values()))
            scans = crowd.between(tick_ms, tick_ms + _TICK_MS).scans
            messages = encode_scans(scans)
            for line in lines.values():
                for device, message in zip(scans.device, messages, strict=True):
                    line.producer.produce(line.settings.scans_topic, message, device)
                line.producer.poll(0)
        time.sleep(1)
        used_s = [_used_s(line) - before for line, before in zip(lines.values(), before_s, strict=True)]
        for record, used in zip(lines, used_s, strict=True):
            yield [record, f"{1e6 * used / devices / seconds:.1f}", f"{used / used_s[0] - 1:+.1%}"]


def recorder_row(kafka: str, folder: Path, walking: float, seconds: int = 65) -> list[str]:
    """250 devices' moves, a hundred times over, in a record for each 20 ms of scans."""
    model, crowd = load_model(folder / "model"), Crowd(WORLD, 250, walking=walking)
    engine = Engine(model, read_site(folder / "site.toml"), record="all")
    with pipeline(kafka) as line:
        topic, history = line.settings.moves, folder / f"history-{walking}"
        uvloop.run(ensure_topics(line.settings, [topic], 1))
        recorder = line.start("radiofix", "record", "--history", history, "--metrics-port", 0)
        line.wait_until(lambda: "Ready" in recorder.output())
        engine.process(crowd.between(now_ms() - 5000, now_ms()).scans.numbered_from(model.aps))  # compiles
        sent, before_s, began_s = 0, _used_s(line), time.monotonic()
        for tick_ms in _ticks(now_ms(), seconds):
            moves = engine.process(
                crowd.between(tick_ms, tick_ms + _TICK_MS).scans.numbered_from(model.aps)
            ).moves
            lines = msgspec.json.Encoder().encode_lines(moves)
            for first in range(0, 100, 20) if moves else ():
                copies = (lines.replace(b'"phone', b'"%d' % copy) for copy in range(first, first + 20))
                line.producer.produce(topic, b"".join(copies))
            line.producer.poll(0)
            sent += 100 * len(moves)
        ended_s, table = time.monotonic(), Tables(str(history)).moves
        line.wait_until(
            lambda: (time.sleep(0.2), table.refresh(), sum(f.rows for f in table.files) >= sent)[2]
        )
        share = (_used_s(line) - before_s) / (ended_s - began_s)
        behind = f"{time.monotonic() - ended_s:.1f}"
        return [
            f"{walking:.0%}",
            f"{sent / seconds:,.0f}",
            f"{share:.0%}",
            behind,
            f"{line.memory_mb()[0]:.0f}",
        ]


def main() -> None:
    wanted = sys.argv[1:] or ["worker", "recorder"]
    with broker() as kafka, scratch_folder() as folder:
        save_model(fit_model(grid_survey(WORLD), "radio-map", {}, Training()), folder / "model")
        write_site(folder, [WORLD], {})
        if "worker" in wanted:
            header = ["--record", "CPU a scan, µs", "More"]
            print_table("The worker, at 2,000 scans a second", header, worker_rows(kafka, folder))
        if "recorder" in wanted:
            header = ["Walking", "Moves a second", "Share of a core", "Behind at the end, s", "Memory, MB"]
            rows = (recorder_row(kafka, folder, walking) for walking in (0.2, 1.0))
            print_table("The recorder, at 25,000 scans a second", header, rows)


if __name__ == "__main__":
    main()
