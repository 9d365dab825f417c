"""`radiofix record`"""

import logging
import os
from typing import Any

import click

from radiofix.cli.history import history_option
from radiofix.cli.options import with_settings
from radiofix.settings import variable

keep_days_option = click.option(
    "--keep-days",
    type=click.IntRange(1, 36_500),
    envvar=variable("keep_days"),
    show_envvar=True,
    show_default="as last given, at first 30",
    help="Days after which the history is deleted.",
)


@click.command()
@history_option("Where to keep the history", required=True)
@keep_days_option
@click.option("--commit-seconds", type=click.FloatRange(0.1, 300), default=5.0, help="Time between commits.")
@click.option("--metrics-host", default="127.0.0.1", help="Where /metrics, /healthz and /readyz listen.")
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65_535),
    show_default="the first free one from 9510",
    help="Their port; 0 for any.",
)
@with_settings("kafka", "events_topic", "moves_topic", "redis")
def record(**options: Any) -> None:
    """Keep the workers' moves, and the stays that they make, in Delta Lake tables.

    Workers send the moves of registered devices only, unless they are given `--record all`.
    """
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # commits are too small for a pool of threads
    import uvloop

    from radiofix.history.recorder import RecorderConfig, run_recorder
    from radiofix.service.tasks import stop_signal

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    async def run() -> None:
        await run_recorder(RecorderConfig(**options), stop_signal())

    uvloop.run(run())
