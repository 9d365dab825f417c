"""`radiofix serve`"""

from pathlib import Path
from typing import Any

import click

from radiofix.cli.history import history_option
from radiofix.cli.options import site_option, token_option, with_settings
from radiofix.settings import Settings

_PORT = click.IntRange(0, 65_535)


@click.command()
@site_option
@history_option("Also answer for the past, from what `radiofix record` writes")
@click.option("--host", default="127.0.0.1", help="Address to listen on. Any but loopback needs a token.")
@click.option("--port", type=_PORT, default=8080, help="Port of the API and the map; 0 picks a free one.")
@click.option("--metrics-port", type=_PORT, help="Also serve occupancy and API metrics for Prometheus.")
@token_option("read-token", "Token that may look up devices. Prefer the variable: others can see flags.")
@token_option("write-token", "Token that may also forget devices.")
@token_option(
    "limited-tokens", "Read tokens that see only some types of device, as TOKEN:type,type;TOKEN:type."
)
@with_settings("redis")
def serve(
    site_file: Path | None,
    read_token: str,
    write_token: str,
    limited_tokens: str,
    settings: Settings,
    **listener: Any,
) -> None:
    """Serve the lookup API and the live map."""
    import gc
    import logging

    import uvloop

    from radiofix.service.access import Access, parse_limited_tokens
    from radiofix.service.tasks import stop_signal
    from radiofix.site.site import watch_site
    from radiofix.web.serve import ServeOptions, open_api

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    access = Access(read_token, write_token, limited_tokens=parse_limited_tokens(limited_tokens))

    async def run() -> None:
        async with open_api(settings, watch_site(site_file), ServeOptions(access=access, **listener)) as url:
            gc.freeze()  # a full collection over the imported modules would hold up a lookup
            stop = stop_signal()
            click.echo(f"Live map: {url}/\nAPI description: {url}/openapi.json")
            await stop.wait()

    uvloop.run(run())
