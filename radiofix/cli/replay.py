from pathlib import Path

import click

from radiofix.cli.options import TABLE, columns_option, say, with_settings
from radiofix.errors import RadiofixError
from radiofix.files import write_whole
from radiofix.progress import progress_bar
from radiofix.settings import Settings


@click.command()
@click.argument("file", type=TABLE)
@click.option(
    "--speed",
    type=click.FloatRange(0),
    default=0,
    help="1 is as recorded, 10 is ten times as fast, and 0 is flat out. Breaks of over 5 minutes take 5 s.",
)
@click.option(
    "--prefix", default="", help="Put this before each device id, to replay a file again as new devices."
)
@click.option(
    "--sent",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the scans as sent to this new .jsonl file, so that `locate` can be matched by time.",
)
@columns_option
@with_settings("kafka", "scans_topic")
def replay(
    file: Path, speed: float, prefix: str, sent: Path | None, columns: dict[str, str], settings: Settings
) -> None:
    """Send recorded scans to Kafka.

    Each device's times are moved, with their gaps kept, so that its last scan happens as it is sent.
    Its fix in Redis is then the one that `locate` gives for that scan.
    """
    import uvloop

    from radiofix.kafka import replay as replaying
    from radiofix.signals.wire import encode_scans
    from radiofix.tables import read_scans

    if sent and sent.exists():
        raise RadiofixError(f"{sent} exists already. Give --sent the name of a new file.")
    if sent:
        sent.parent.mkdir(parents=True, exist_ok=True)
    scans = read_scans(file, columns=columns, say=say).scans
    if not len(scans):
        raise RadiofixError(f"{file} holds no scans.")
    schedule = replaying.Schedule.of(scans, speed if speed > 0 else None, prefix)
    if schedule.alone:
        say(
            f"{schedule.alone:,} scans have no device or no time: each is sent as the device {prefix}scan-ROW"
        )
    as_sent = uvloop.run(replaying.replay(settings, schedule, progress_bar))
    click.echo(f"Sent {len(scans):,} scans of {len(set(as_sent.device)):,} devices to {settings.scans_topic}")
    if sent:
        write_whole(sent, b"\n".join(encode_scans(as_sent)) + b"\n")
