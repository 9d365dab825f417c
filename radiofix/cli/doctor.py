"""`radiofix doctor`"""

import json
from pathlib import Path

import click

from radiofix.cli.options import printable, site_option, with_settings
from radiofix.settings import Settings

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_INDENT = "\n" + " " * 20


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@click.option(
    "--seconds",
    type=click.FloatRange(1, 86_400),
    default=60,
    help="How much of the newest traffic to sample.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each finding as a line of JSON.")
@site_option
@with_settings("")
def doctor(
    folder: Path | None, seconds: float, as_json: bool, site_file: Path | None, settings: Settings
) -> None:
    """Check Kafka, Redis, the model and live traffic, and say what to do.

    DIR is the model folder; without it, the model published to the group. Changes nothing. Exits with 1 if
    it finds a problem, and with 0 for warnings.
    """
    import asyncio

    from radiofix.doctor import examine

    async def run() -> bool:
        healthy = True
        async for finding in examine(settings, folder, seconds, site_file):
            healthy &= finding.level != "problem"
            if as_json:
                click.echo(json.dumps(finding._asdict()))
                continue
            text = finding.found + (f"\n→ {finding.remedy}" if finding.remedy else "")
            lines = map(printable, text.split("\n"))
            level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
            click.echo(f"{level} {finding.subject:<10} {_INDENT.join(lines)}")
        return healthy

    if not asyncio.run(run()):
        raise SystemExit(1)
