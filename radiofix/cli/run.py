"""`radiofix run`"""

import os
import signal
import time
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from radiofix.cli.history import history_option
from radiofix.cli.options import EXISTING, site_option, with_settings
from radiofix.cli.record import keep_days_option
from radiofix.embedded.system import SERVERS, RunConfig, open_system, scratch_folder
from radiofix.settings import Settings, variable

_PORT = click.IntRange(0, 65_535)
_NOT_KEPT = {
    "kafka": "It holds only the newest megabytes of each topic, in memory.",
    "redis": "Fixes, last-seen places, tracks and published models end with this command.",
}


@click.command()
@click.argument("model", type=EXISTING)
@click.option("--tags-model", type=EXISTING, help="A second model, for the tags that receivers report.")
@site_option
@history_option("Keep the history after this command ends")
@keep_days_option
@click.option("--host", default="127.0.0.1", help="Address of the API. Any but loopback needs a token.")
@click.option("--port", type=_PORT, default=8080, help="Port of the API and the map; 0 picks a free one.")
@click.option(
    "--ingest-host",
    default="127.0.0.1",
    help=f"Address that senders post to. Any but loopback needs {variable('ingest_token')}.",
)
@click.option("--ingest-port", type=_PORT, default=8081, help="Their port; 0 picks a free one.")
@click.option("--mqtt", help="Also subscribe to this broker: mqtt://[user@]host[:port], or mqtts://.")
@with_settings("")
def run(settings: Settings, **options: Any) -> None:
    """Run ingest, the worker, the recorder and the API together, with the model in MODEL.

    Kafka and Redis are embedded ones, unless --kafka and --redis or their variables name others. Each service
    also reads its own RADIOFIX_ variables, such as the tokens.
    """
    context = click.get_current_context()
    embedded = [name for name in SERVERS if context.get_parameter_source(name) is ParameterSource.DEFAULT]
    plan = RunConfig(**options, embedded=embedded)
    end_at_signals()
    with (
        suppress(KeyboardInterrupt),
        scratch_folder() as scratch,
        open_system(plan, settings, scratch, os.environ) as system,
    ):
        for name in embedded:
            address = getattr(system.settings, name)
            click.echo(
                f"{name.title()} is embedded, at {address}. {_NOT_KEPT[name]} Name yours with --{name}."
            )
        if not plan.history:
            click.echo("The history is deleted when this command ends. Keep it with --history PATH.")
        system.start("worker", "tags", "ingest", "recorder")
        system.wait_ready(click.echo)
        system.start("api")  # last, so that its /healthz speaks for all
        system.wait_ready(click.echo)
        click.echo(
            f"\nLive map: {system.url('api')}/\nSend scans and reports to {system.url('ingest')}/v1/…\n"
        )
        while True:
            system.poll(click.echo)
            time.sleep(0.25)


def end_at_signals() -> None:
    """As at Ctrl-C, so that the children are ended in order."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as `nohup` leaves SIGHUP
            signal.signal(number, signal.default_int_handler)
