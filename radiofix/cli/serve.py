"""`radiofix serve`"""

from pathlib import Path

import click

from radiofix.cli.options import site_option, with_settings
from radiofix.settings import Settings, variable

_PORT = click.IntRange(0, 65_535)


@click.command()
@site_option
@click.option("--host", default="127.0.0.1", help="Address to listen on. Any but loopback needs a token.")
@click.option("--port", type=_PORT, default=8080, help="Port of the API and the map; 0 picks a free one.")
@click.option("--metrics-port", type=_PORT, help="Also serve occupancy and API metrics for Prometheus.")
@click.option(
    "--read-token",
    default="",
    show_default=False,
    envvar=variable("read_token"),
    show_envvar=True,
    help="Token that may look up devices. Prefer the variable: others can see flags.",
)
@click.option(
    "--write-token",
    default="",
    show_default=False,
    envvar=variable("write_token"),
    show_envvar=True,
    help="Token that may also forget devices.",
)
@with_settings("redis")
def serve(
    site_file: Path | None,
    host: str,
    port: int,
    metrics_port: int | None,
    read_token: str,
    write_token: str,
    settings: Settings,
) -> None:
    """Serve the lookup API and the live map."""
    import gc
    import logging

    import uvloop

    from radiofix.service.tasks import stop_signal
    from radiofix.site.site import read_site
    from radiofix.web.serve import serving

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")

    async def run() -> None:
        async with serving(
            settings,
            read_site(site_file),
            host=host,
            port=port,
            read_token=read_token,
            write_token=write_token,
            metrics_port=metrics_port,
        ) as url:
            gc.freeze()  # a full collection over the imported modules would hold up a lookup
            stop = stop_signal()
            click.echo(f"Live map: {url}/\nAPI description: {url}/openapi.json")
            await stop.wait()

    uvloop.run(run())
