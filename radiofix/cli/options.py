"""Flags that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from radiofix.settings import Settings, variable

Command = Callable[..., None]

EXISTING = click.Path(exists=True, path_type=Path)
# A table's path may run on into an archive, or hold wildcards; the reader says if there is nothing.
TABLE = click.Path(path_type=Path)

site_option = click.option(
    "--site",
    "site_file",
    type=EXISTING,
    envvar=variable("site"),
    show_envvar=True,
    help="Site file: floor plans, zones, AP positions and device names.",
)


def env_option(name: str, **details: Any) -> Callable[[Any], Any]:
    """The flag `--name`, which can also be given as a RADIOFIX_ variable."""
    return click.option(f"--{name}", envvar=variable(name.replace("-", "_")), show_envvar=True, **details)


def token_option(name: str, meaning: str) -> Callable[[Any], Any]:
    return env_option(name, default="", show_default=False, help=meaning)


def page_options(page: str, port: int) -> Callable[[Command], Command]:
    """--host, --port and --write-token, for a command that serves a page which changes files."""
    options = (
        click.option(
            "--host", default="127.0.0.1", help=f"Address of {page}; 0.0.0.0 to open it on a phone."
        ),
        click.option(
            "--port", type=click.IntRange(0, 65_535), default=port, help="Its port; 0 picks a free one."
        ),
        token_option("write-token", "The page's token. Beyond loopback, one is made up if none is given."),
    )

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def with_settings(*prefixes: str) -> Callable[[Command], Command]:
    """Adds a flag for each setting whose name starts with one of `prefixes`, and passes `settings`."""
    chosen = [each for each in fields(Settings) if each.name.startswith(prefixes)]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            flags = {each.name: arguments.pop(each.name) for each in chosen}
            command(settings=Settings.from_environment(**flags), **arguments)

        for each in reversed(chosen):
            click.option(
                f"--{each.name.replace('_', '-')}",
                default=each.default,
                envvar=variable(each.name),
                show_envvar=True,
                show_default=bool(each.default),
                help=each.metadata["help"],
            )(run)
        return run

    return decorate


def pairs(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """A callback that turns repeated NAME=VALUE flags into a dictionary."""
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not of the form {flag.metavar}")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in given)}


columns_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=pairs,
    metavar="ROLE=NAME",
    help="Name a table's column, such as rssi='Signal level'. Repeat for several.",
)
track_option = click.option(
    "--track/--no-track", default=True, help="Follow each device, or take each scan on its own."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The same seed gives the same result."
)


def say(line: str) -> None:
    """Remarks go to standard error, and results to standard output."""
    click.echo(line, err=True)
