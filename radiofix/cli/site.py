"""`radiofix site`"""

from pathlib import Path

import click

from radiofix.settings import variable


@click.group()
def site() -> None:
    """Draw a site's floors, zones and APs in the browser."""


@site.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--host", default="127.0.0.1", help="Address of the page; 0.0.0.0 to open it on a phone.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8083, help="Its port; 0 picks a free one.")
@click.option(
    "--write-token",
    default="",
    show_default=False,
    envvar=variable("write_token"),
    show_envvar=True,
    help="The page's token. Beyond loopback, one is made up if none is given.",
)
def edit(file: Path, host: str, port: int, write_token: str) -> None:
    """Edit the site file FILE in the browser, or start one from a plan image or PDF.

    Comments in FILE are kept. Uploaded plans go to the folder plans/ beside it.
    """
    if not file.parent.is_dir():
        raise click.UsageError(f"There is no folder {file.parent}.")

    import asyncio

    from radiofix.web.editor.server import serve_editor

    asyncio.run(serve_editor(file, host, port, write_token, click.echo))
