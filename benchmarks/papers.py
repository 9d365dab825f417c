"""The speed of the papers' models on the library, batched on one core: `python -m benchmarks.papers`.

The paper-size network is timed with the weights that it starts from, since training does not change its cost.
Both networks get windows of one scan, as the library's live traffic brings.
"""

import time
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import radiofix
from benchmarks.harness import SITES, print_table
from radiofix.models.cnn_gpr.images import Images
from radiofix.models.cnn_gpr.options import CnnGprOptions, design
from radiofix.models.cnn_gpr.training import Cnn
from radiofix.signals.windows import device_windows
from radiofix.tables import read_survey

_PAPER_BATCH = 8


def microseconds_each(count: int, run: Callable[[], object], repeats: int) -> float:
    """The median CPU time, after a first run that warms up."""
    times = []
    for _ in range(repeats + 1):
        began = time.process_time()
        run()
        times.append(time.process_time() - began)
    return 1e6 * float(np.median(times[1:])) / count


def main() -> None:
    test, cost, training_s = read_survey(SITES / "library" / "test.parquet"), {}, {}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for kind in ("dgpr", "cnn-gpr"):
            began = time.process_time()
            model = radiofix.train(SITES / "library" / "survey.parquet", model=kind)
            training_s[kind] = f"{time.process_time() - began:.0f}"
            windows = device_windows(test.scans.numbered_from(model.aps), len(model.aps), model.window)
            cost[kind] = microseconds_each(len(windows), lambda m=model, w=windows: m.estimate(w), 9)

        compact = model.estimator.network
        cells = len(compact.cell_xy)
        plan = design(CnnGprOptions(preset="paper"), 256, cells)
        paper = Cnn(plan, len(model.aps), cells).served(compact.cell_xy, compact.cell_floor)
        images = Images.of(windows.take(slice(_PAPER_BATCH)), model.window.span_ms, 256)
        slowest = cost["paper-size network alone"] = microseconds_each(
            _PAPER_BATCH, lambda: paper.guess(images), 3
        )
    print_table(
        "The papers' models on the library",
        ("Model", "µs a fix", "Times faster than the paper-size network", "Training, CPU s"),
        [
            (name, f"{each:,.1f}", f"{slowest / each:,.0f}", training_s.get(name, ""))
            for name, each in cost.items()
        ],
    )


if __name__ == "__main__":
    main()
