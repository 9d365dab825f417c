from pathlib import Path
from typing import Any

import click

from radiofix.cli.options import EXISTING, TABLE, columns_option, device_option, pairs, say, seed_option
from radiofix.models.kinds import DEFAULT_KIND, KINDS
from radiofix.progress import progress_bar


@click.command()
@click.argument("surveys", nargs=-1, type=TABLE)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The model folder to write.")
@click.option("--model", "kind", default=DEFAULT_KIND, help=f"{', '.join(KINDS)}, or another package's.")
@click.option("--site", type=EXISTING, help="Site file whose AP positions stand in where there is no survey.")
@seed_option
@device_option
@columns_option
@click.option("--window", type=int, help="Most scans in a window, 1 to 256.")
@click.option("--window-seconds", type=float, help="Longest time that a window spans.")
@click.option("--kernel", help="The GP's kernel (cnn-gpr, dgpr).")
@click.option("--preset", help="compact or paper (cnn-gpr).")
@click.option("--widths", metavar="A,B,C", help="Filters in each convolution (cnn-gpr).")
@click.option("--epochs", type=int, help="Passes over the survey (cnn-gpr).")
@click.option("--depth", type=int, help="GP layers (dgpr).")
@click.option(
    "--set", "others", multiple=True, callback=pairs, metavar="NAME=VALUE", help="Any other option."
)
def train(
    surveys: tuple[Path, ...],
    out: Path,
    kind: str,
    site: Path | None,
    seed: int,
    device: str,
    columns: dict[str, str],
    others: dict[str, str],
    **flags: Any,
) -> None:
    """Make a model folder from surveys: scans with known positions."""
    from radiofix.models.model import parse_options
    from radiofix.offline import api

    options = others | {name: value for name, value in flags.items() if value is not None}
    if "widths" in options:
        options["widths"] = [width.strip() for width in options["widths"].split(",")]
    parse_options(kind, options)  # --set must not reach the function's own keywords
    model = api.train(
        list(surveys) or None,
        out,
        model=kind,
        seed=seed,
        device=device,
        site=site,
        columns=columns,
        say=say,
        progress=progress_bar,
        **options,
    )
    click.echo(f"Saved {kind} model {model.id} to {out}")
    click.echo(f"A fix is made from up to {model.window.span_ms / 1000:g} s of a device's readings.")
    if model.rough:
        click.echo(
            "This is a rough model: it stands on AP positions where no survey reaches. Survey to improve it."
        )
    if expected := model.expected:
        floors = f", and the right floor {expected.floor_hits:.1%} of the time" if model.floors[1:] else ""
        click.echo(
            f"Expect a mean error of {expected.mean_error_m:.1f} m before tracking, 9 fixes in 10 within "
            f"{expected.p90_error_m:.1f} m{floors} (from held-out survey points or walks)."
        )
    elif not model.rough:
        click.echo("The survey has too few points to hold any out, so the error to expect is unknown.")
