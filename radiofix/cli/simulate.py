from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from radiofix.cli.options import seed_option, with_settings
from radiofix.errors import RadiofixError, counted
from radiofix.settings import Settings

Standing = tuple[tuple[str, float, float, str], ...]

# Phones and tags.
_CROWDS = {"office": (30, 0), "hospital": (2000, 5000)}
_COUNT = click.IntRange(0, 1_000_000)
_PLACE: dict[str, Any] = {"type": (str, float, float, str), "multiple": True, "metavar": "ID X Y FLOOR"}


@click.command()
@click.option(
    "--scene",
    type=click.Choice(list(_CROWDS)),
    default="office",
    help="Two floors with 30 phones, or two four-floor buildings with 2,000 phones and 5,000 tags.",
)
@seed_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Send nothing: write surveys, tests and a site file to this folder.",
)
@click.option("--phones", type=_COUNT, help="Phones, which send scans.")
@click.option("--tags", type=_COUNT, help="Tags, whose receivers send reports for `ingest`.")
@click.option(
    "--walking", type=click.FloatRange(0, 1), default=0.5, help="The share that walk; the rest are parked."
)
@click.option(
    "--period", type=click.FloatRange(0.05, 3600), default=1.0, help="Seconds between a device's scans."
)
@click.option(
    "--motion", is_flag=True, help="Phones send `odometer` and `moving`, and the site file has walls."
)
@click.option("--stand", **_PLACE, help="Add a phone that stands here, as a surveyor does.")
@click.option(
    "--stand-in", type=(str, str), multiple=True, metavar="ID ROOM", help="The same, in a room such as 104."
)
@click.option("--stand-tag", **_PLACE, help="Add a tag that stands here.")
@click.option("--dead", multiple=True, metavar="AP", help="Switch this AP off.")
@click.option(
    "--seconds", type=click.FloatRange(0, 1e9), help="Stop after this long, and not only at Ctrl-C."
)
@with_settings("kafka", "scans_topic", "reports_topic")
def simulate(
    scene: str,
    seed: int,
    out: Path | None,
    phones: int | None,
    tags: int | None,
    walking: float,
    period: float,
    motion: bool,
    stand: Standing,
    stand_in: tuple[tuple[str, str], ...],
    stand_tag: Standing,
    dead: tuple[str, ...],
    seconds: float | None,
    settings: Settings,
) -> None:
    """Simulate a site: its surveys to a folder, or live scans to Kafka.

    The same --scene and --seed give the same site, so a model trained on the one locates the other.
    """
    from radiofix.simulator.scenes import Scene

    site = Scene.named(scene, seed)
    if out:
        from radiofix.simulator.export import write_scene

        click.echo("\n".join(f"Wrote {path}" for path in write_scene(site, out, motion=motion)))
        return

    import uvloop

    from radiofix.kafka.sender import open_sender
    from radiofix.simulator import Crowd

    site, period_ms = site.without(dead), round(period * 1000)
    stand += tuple((device, *site.middle_of(room)) for device, room in stand_in)
    counts = [
        usual if given is None else given for given, usual in zip((phones, tags), _CROWDS[scene], strict=True)
    ]
    crowds: dict[str, list[Crowd]] = {"phone": [], "tag": []}
    for name, world, count, places in zip(
        crowds, (site.wifi, site.ble), counts, (stand, stand_tag), strict=True
    ):
        if count:
            crowds[name].append(
                Crowd(world, count, walking=walking, period_ms=period_ms, name=name, motion=motion)
            )
        if places:
            crowds[name].append(Crowd.standing(world, places, period_ms))
    topics = {"phone": settings.scans_topic, "tag": settings.reports_topic}
    topics = {name: topic for name, topic in topics.items() if crowds[name]}
    if not topics:
        raise RadiofixError("There is nothing to simulate. Give --phones, --tags or --stand.")

    async def run() -> None:
        async with open_sender(settings, list(topics.values())) as sender:
            for name, topic in topics.items():
                devices = sum(len(crowd.devices) for crowd in crowds[name])
                click.echo(f"Sending {counted(devices, name)} to {topic}")
            try:
                await sender.crowds(crowds["phone"], crowds["tag"], seconds)
            finally:
                click.echo(f"Sent {counted(sender.sent, 'scan')}")

    with suppress(KeyboardInterrupt):
        uvloop.run(run())
