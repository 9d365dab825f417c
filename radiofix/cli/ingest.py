"""`radiofix ingest`"""

from typing import Any

import click

from radiofix.cli.options import EXISTING, pairs, with_settings
from radiofix.settings import Settings, variable


def _option(name: str, meaning: str, **details: Any) -> Any:
    envvar = variable(name.replace("-", "_"))
    details.setdefault("show_default", bool(details.setdefault("default", "")))
    return click.option(f"--{name}", envvar=envvar, show_envvar=True, help=meaning, **details)


@click.command()
@click.option("--host", default="127.0.0.1", help="Address to listen on. Any but loopback needs a token.")
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8081,
    help="Port of HTTP and metrics; 0 picks a free one.",
)
@_option("write-token", "Token that HTTP clients must send. Prefer the variable: others can see flags.")
@_option("allow", "Locate only these devices: one id a line, or a site file.", type=EXISTING, default=None)
@_option("mqtt", "Also subscribe to this broker: mqtt://[user@]host[:port], or mqtts://.")
@_option("mqtt-password", "Prefer the variable: others can see flags.")
@_option("mqtt-ca", "PEM file of the CA that signed the broker's certificate.")
@_option("mqtt-client-id", "Names the session that the broker keeps.", show_default="GROUP-ingest")
@click.option(
    "--mqtt-topic",
    "mqtt_topics",
    multiple=True,
    callback=pairs,
    metavar="FORMAT=FILTER",
    help="Where a format (scans, reports, espresense) is published; nothing after = turns it off.",
)
@_option("rekey", "Also forward this topic of scans, which is not keyed by device.", metavar="TOPIC")
@_option("merged-topic", "Topic for the scans merged from reports.", show_default="the scans topic")
@_option(
    "merge-ms",
    "A device's readings within this time form one scan.",
    type=click.IntRange(1, 10_000),
    default=500,
)
@_option(
    "wait-ms", "How much longer to wait for slow receivers.", type=click.IntRange(0, 60_000), default=250
)
@with_settings("kafka", "group", "scans_topic", "reports_topic", "rejects_topic")
def ingest(settings: Settings, write_token: str, rekey: str, mqtt: str, **flags: Any) -> None:
    """Turn receivers' reports, HTTP and MQTT into scans keyed by device."""
    import gc
    import logging

    import uvloop

    from radiofix.ingest.mqtt import Broker
    from radiofix.ingest.service import Sources, run_ingest
    from radiofix.service.tasks import stop_signal

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    login = {name: flags.pop(f"mqtt_{name}") for name in ("client_id", "password", "ca")}
    login["client_id"] = login["client_id"] or f"{settings.group}-ingest"
    broker = Broker(mqtt, **login) if mqtt else None
    sources = Sources(token=write_token, rekey_topic=rekey, mqtt=broker, **flags)

    async def run() -> None:
        gc.freeze()  # else each full collection walks every imported module
        await run_ingest(settings, sources, stop_signal(), click.echo)

    uvloop.run(run())
