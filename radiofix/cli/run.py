"""`radiofix run`"""

import os
import signal
import time
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from radiofix.cli.options import (
    EXISTING,
    address_options,
    env_option,
    history_option,
    keep_days_option,
    site_option,
    with_settings,
)
from radiofix.embedded.system import SERVERS, RunConfig, System, open_system, scratch_folder
from radiofix.settings import Settings, variable

_NOT_KEPT = {
    "kafka": "It holds only the newest megabytes of each topic, in memory.",
    "redis": "Fixes, last-seen places, tracks and published models end with this command.",
}


@click.command()
@click.argument("model", type=EXISTING, required=False)
@click.option("--tags-model", type=EXISTING, help="A second model, for the tags that receivers report.")
@site_option
@history_option("Keep the history after this command ends")
@keep_days_option
@address_options("the API and the map", 8080, "Any but loopback needs a token.")
@address_options("ingest", 8081, f"Any but loopback needs {variable('ingest_token')}.", "ingest-")
@env_option(
    "metrics-port",
    type=click.IntRange(0, 65_435),
    show_default="the first free ones from 9410 and 9510",
    help="The worker's; 0 for any. The tags' worker is 50 above it, and the recorder 100.",
)
@click.option("--mqtt", help="Also subscribe to this broker: mqtt://[user@]host[:port], or mqtts://.")
@with_settings("")
def run(settings: Settings, **options: Any) -> None:
    """Run ingest, the worker, the recorder and the API together, with the model in MODEL.

    Kafka and Redis are embedded ones, unless --kafka and --redis or their variables name others. Each service
    also reads its own RADIOFIX_ variables, such as the tokens.

    With no MODEL, only the servers and ingest run, so that you can take a first survey.
    """
    context = click.get_current_context()
    embedded = [name for name in SERVERS if context.get_parameter_source(name) is ParameterSource.DEFAULT]
    plan = RunConfig(**options, embedded=embedded)
    if not plan.model and (plan.tags_model or plan.history):
        raise click.UsageError("Missing argument 'MODEL'.")
    end_at_signals()
    with (
        suppress(KeyboardInterrupt),
        scratch_folder() as scratch,
        open_system(plan, settings, scratch, os.environ) as system,
    ):
        for name in embedded:
            click.echo(f"{name.title()} is embedded. {_NOT_KEPT[name]} Name yours with --{name}.")
        if plan.model:
            _start_all(system, plan)
        else:
            system.start("ingest")
            system.wait_ready(click.echo)
            click.echo("\nWith no MODEL nothing is located, but `radiofix survey` can record the scans.")
        click.echo(f"Send scans and reports to {system.url('ingest')}/v1/…")
        if embedded:
            addresses = " ".join(f"{variable(name)}={getattr(system.settings, name)}" for name in embedded)
            click.echo(f"For other radiofix commands:\n  export {addresses}\n")
        while True:
            system.poll(click.echo)
            time.sleep(0.25)


def _start_all(system: System, plan: RunConfig) -> None:
    if not plan.site_file and system.settings.record == "registered":
        click.echo("No history is recorded. Register devices in a --site file, or give --record all.")
    elif not plan.history:
        click.echo("The history is deleted when this command ends. Keep it with --history PATH.")
    system.start("worker", "tags", "ingest", "recorder")
    system.wait_ready(click.echo)
    system.start("api")  # last, so that its /healthz speaks for all
    system.wait_ready(click.echo)
    click.echo(f"\nLive map: {system.url('api')}/")


def end_at_signals() -> None:
    """As at Ctrl-C, so that the children are ended in order."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as `nohup` leaves SIGHUP
            signal.signal(number, signal.default_int_handler)
