"""How soon an edit to a large site holds in every process, and the longest that it delays a fix.

    python -m benchmarks.site_changes [--per-second N] [--model KIND]

A worker, `serve` and `ingest` follow a site of about 500 zones and 50,000 registered devices, of which
10,000 send. An edit holds once all three have logged it and the API's answers show it. Delays are measured
as in `benchmarks.latency`.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.harness import Pipeline, Site, broker, device_id, pipeline, print_table, scratch_folder
from benchmarks.latency import delays_ms
from infra.services import free_port
from radiofix.client import Client, Fix
from radiofix.models.kinds import DEFAULT_KIND

REGISTERED, SENDING, ZONES = 50_000, 10_000, 512
_TAKEN_UP = "Took up the edit"
_LONGEST_S = 30


class Edit(NamedTuple):
    file: Path
    text: str
    shows_in: Callable[[Fix], bool]  # the first device's


def register(devices: int, name: str, kind: str) -> str:
    ids = [
        device_id(n).decode() if n < SENDING else f"AC-23-3F-00-{n.to_bytes(2).hex('-')}"
        for n in range(devices)
    ]
    rows = (f"{device},{name} {n},{kind} {n % 20},Ward {n % 50}\n" for n, device in enumerate(ids))
    return "id,name,type,owner\n" + "".join(rows)


def rows(kafka: str, site: Site, kind: str, per_second: int) -> Iterator[list[object]]:
    model, site_file, assets = site.model(kind), site.zones(ZONES), site.folder / "assets.csv"
    zones = site_file.read_text().replace("\n", '\ndevices_file = "assets.csv"\n', 1)
    site_file.write_text(zones)
    assets.write_text(register(REGISTERED, "Pump", "Type"))
    edits = {
        "Every device is renamed and retyped": Edit(
            assets, register(REGISTERED, "Trolley", "Kind"), lambda fix: fix.name == "Trolley 0"
        ),
        "1,000 are removed": Edit(
            assets, register(REGISTERED - 1000, "Bed", "Kind"), lambda fix: fix.name == "Bed 0"
        ),
        "Every zone is renamed": Edit(
            site_file, zones.replace("zone-", "office-"), lambda fix: (fix.zone or "").startswith("office-")
        ),
    }
    with pipeline(kafka) as under_test:
        port = free_port()
        worker = under_test.start("radiofix", "worker", model, "--site", site_file, "--metrics-port", 0)
        under_test.start("radiofix", "serve", "--site", site_file, "--port", port, "--metrics-port", 0)
        under_test.start("radiofix", "ingest", "--allow", site_file, "--port", 0)
        under_test.wait_until(lambda: "Ready" in worker.output())
        delays_ms(under_test, under_test.live(site, SENDING, per_second, 4))
        delays, _ = delays_ms(under_test, under_test.live(site, SENDING, per_second, 5))
        yield ["None", "", f"{len(delays):,}", f"{delays.max():,}"]
        client = Client(f"http://127.0.0.1:{port}")
        for name, edit in edits.items():
            held_s: list[float] = []
            delays, _ = delays_ms(under_test, traffic(under_test, site, per_second, edit, client, held_s))
            yield [name, f"{held_s[0]:.1f}", f"{len(delays):,}", f"{delays.max():,}"]


def traffic(
    under_test: Pipeline, site: Site, per_second: int, edit: Edit, client: Client, held_s: list[float]
) -> Iterator[int]:
    """Makes the edit, and sends until two seconds after it holds. Appends how long that took to `held_s`."""

    def logged() -> list[int]:
        return [child.output().count(_TAKEN_UP) for child in under_test.children]

    def holds() -> bool:
        everywhere = all(now > then for now, then in zip(logged(), before, strict=True))
        return everywhere and bool(fix := client.where(device_id(0).decode())) and edit.shows_in(fix)

    before, began_s = logged(), time.monotonic()
    edit.file.write_text(edit.text)
    while not holds():
        if time.monotonic() > began_s + _LONGEST_S:
            raise RuntimeError(
                "\n".join(["The edit did not hold", *(c.output() for c in under_test.children)])
            )
        yield from under_test.live(site, SENDING, per_second, 0.1)
    held_s.append(time.monotonic() - began_s)
    yield from under_test.live(site, SENDING, per_second, 2)


@click.command(help=__doc__)
@click.option("--per-second", default=5000, help="Scans a second.")
@click.option("--model", "kind", default=DEFAULT_KIND)
def main(per_second: int, kind: str) -> None:
    with scratch_folder() as folder, broker() as kafka:
        site = Site.shared("library", folder)
        header = ["Edit", "Holds everywhere after, s", "Fixes timed", "Longest delay, ms"]
        print_table(
            f"{per_second:,} {site.name} scans a second, {kind} model",
            header,
            rows(kafka, site, kind, per_second),
        )


if __name__ == "__main__":
    main()
