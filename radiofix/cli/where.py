"""`radiofix where`"""

import gc
import json
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from radiofix.cli.options import history_option, printable, site_option, with_settings
from radiofix.service.clock import now_ms
from radiofix.settings import Settings

if TYPE_CHECKING:
    from radiofix.store.lookup import Names


@click.command()
@click.argument("devices", metavar="DEVICE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print each fix as a line of JSON.")
@click.option("--at", metavar="TIME", help="Where it was then: epoch seconds, milliseconds or ISO 8601.")
@history_option("For --at, what `radiofix record` writes")
@site_option
@with_settings("redis")
def where(
    devices: tuple[str, ...],
    as_json: bool,
    at: str | None,
    history: str | None,
    site_file: Path | None,
    settings: Settings,
) -> None:
    """Say where a device is.

    DEVICE is an id in any spelling, or a name from the site file. Exits with 1 if a device has no fix.
    """
    gc.disable()  # collecting among the modules below, now and at exit, is a fifth of this command's time
    from radiofix.store.connection import open_redis
    from radiofix.store.keys import Keys
    from radiofix.store.lookup import Names, ask_for_fixes, labelled_fixes, stored_fixes

    names = Names({})
    if site_file:
        from radiofix.site.register import read_register

        register = read_register(site_file)
        names = Names(register.names, register.types)
    gc.freeze()
    gc.enable()
    ids = [names.device(spelling) for spelling in devices]
    if at is None:
        with open_redis(settings) as client:
            stored = stored_fixes(ask_for_fixes(client, Keys(settings.redis_prefix), ids))
        fixes = labelled_fixes(stored, ids, names)
    else:
        past = _fixes_at(at, history, ids)
        fixes = [names.label(device, past[device]) if device in past else None for device in ids]
    for fix in filter(None, fixes):
        click.echo(fix.decode() if as_json else _in_words(json.loads(fix)))
    if missing := [device for device, fix in zip(ids, fixes, strict=True) if not fix]:
        raise click.ClickException(f"No fix for {', '.join(missing)}: {_why(missing, names, at)}")


def _why(missing: list[str], names: "Names", at: str | None) -> str:
    unknown = [device for device in missing if device not in names.by_device]
    cause = "no usable scan lately" if unknown else "registered, but never heard"
    cause = cause if at is None else "none is recorded for that time"
    if unknown and (near := get_close_matches(unknown[0].casefold(), names.by_name, 1)):
        return f"{cause}. Did you mean {names.by_device[names.by_name[near[0]][0]]!r}?"
    return f"{cause}." if names.by_device else f"{cause}. To ask by name, give --site."


def _fixes_at(at: str, history: str | None, devices: list[str]) -> dict[str, bytes]:
    if not history:
        raise click.UsageError("--at needs --history PATH.")
    from radiofix.history.formats import stored_fixes
    from radiofix.history.queries import Selection, open_history
    from radiofix.history.ranges import parse_at

    return stored_fixes(open_history(history).at(parse_at(at), Selection(devices)))


def _in_words(fix: dict[str, Any]) -> str:
    who = (
        f"{fix['name']} ({fix['device']})"
        if fix.get("name", fix["device"]) != fix["device"]
        else fix["device"]
    )
    parts = [
        fix.get("type"),
        f"floor {fix['floor']}",
        fix.get("zone"),
        f"x {fix['x']:.1f} y {fix['y']:.1f} ±{fix['accuracy']:.1f} m",
        f"lat {fix['lat']:.6f} lon {fix['lon']:.6f}" if "lat" in fix else None,
        f"{'silent, last seen ' if fix.get('silent') else ''}{_age((now_ms() - fix['time']) / 1000)} ago",
    ]
    return printable(f"{who}: {', '.join(filter(None, parts))}")


def _age(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
