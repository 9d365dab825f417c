"""`radiofix models`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from radiofix.cli.options import EXISTING, with_settings
from radiofix.errors import RadiofixError
from radiofix.settings import Settings

if TYPE_CHECKING:
    from radiofix.store.releases import Registry, Releases

_settings = with_settings("group", "redis")
_wait_option = click.option(
    "--wait",
    "wait_s",
    type=click.FloatRange(0),
    default=120.0,
    help="Seconds to wait for the workers to change.",
)


@click.group()
def models() -> None:
    """Change the model of running workers, with no restart."""


@models.command()
@click.argument("folder", metavar="DIR", type=EXISTING)
@_wait_option
@_settings
def publish(folder: Path, wait_s: float, settings: Settings) -> None:
    """Make the model in DIR the one that the group's workers serve, now and after a restart."""
    from radiofix.models.folder import from_files, read_files
    from radiofix.service.clock import now_ms
    from radiofix.store.releases import Release, with_registry

    files = read_files(folder)
    model = from_files(files, str(folder))
    release = Release(model.id, model.kind, folder.resolve().name, now_ms())

    async def change(registry: "Registry") -> None:
        await _confirm(registry, await registry.publish(release, files), wait_s)

    with_registry(settings, change)


@models.command()
@click.argument("model_id", metavar="[ID]", required=False)
@_wait_option
@_settings
def rollback(model_id: str | None, wait_s: float, settings: Settings) -> None:
    """Go back to the model before the current one, or to the model with this ID."""
    from radiofix.store.releases import with_registry

    async def change(registry: "Registry") -> None:
        await _confirm(registry, await registry.roll_back(model_id), wait_s)

    with_registry(settings, change)


@models.command("list")
@_settings
def list_models(settings: Settings) -> None:
    """Show the group's models, newest first, and how many workers serve each."""
    from radiofix.store.releases import with_registry

    async def show(registry: "Registry") -> None:
        releases, workers = await registry.read(), await registry.workers()
        served = [serving.model_id for serving in workers.values()]
        rows = [
            (each.id, each.kind, _when(each.published_ms), each.folder) for each in reversed(releases.history)
        ]
        kinds = {serving.model_id: serving.kind for serving in workers.values()}
        rows += [(own, kinds[own], _when(0), "") for own in sorted(set(served) - {row[0] for row in rows})]
        if not rows:
            click.echo(f"Group {settings.group} has no published model and no running worker.")
            return
        line = "{:1} {:8}  {:7}  {:>7}  {:20}  {}"
        click.echo(line.format("", "model", "kind", "workers", "published", "folder"))
        for model_id, kind, when, folder in rows:
            mark = "*" if model_id == releases.current_id else ""
            click.echo(line.format(mark, model_id, kind, served.count(model_id), when, folder).rstrip())
        for name, serving in workers.items():
            if serving.refusal:
                click.echo(f"Worker {name} refused {releases.current_id}: {serving.refusal}")

    with_registry(settings, show)


def _when(published_ms: int) -> str:
    if not published_ms:
        return "(a worker's own)"
    return f"{datetime.fromtimestamp(published_ms / 1000, UTC):%Y-%m-%d %H:%M} UTC"


async def _confirm(registry: "Registry", releases: "Releases", wait_s: float) -> None:
    model_id = releases.current_id
    click.echo(f"The current model is {model_id}.")
    if not wait_s:
        return
    workers = await registry.answers_to(releases, wait_s)
    behind = {name: serving for name, serving in workers.items() if serving.model_id != model_id}
    if behind:
        causes = [
            f"{name} serves {s.model_id}: {s.refusal or 'it has not changed yet'}"
            for name, s in behind.items()
        ]
        raise RadiofixError(
            "\n".join(
                [f"Not every worker serves {model_id}. `radiofix models rollback` undoes this.", *causes]
            )
        )
    click.echo(
        f"Workers serving it: {len(workers)}."
        if workers
        else "No worker is running. Each will serve it when it starts."
    )
