"""A scene as the files that a user would have: surveys, tests and a site file."""

from pathlib import Path

from radiofix.errors import RadiofixError
from radiofix.simulator.crowd import Crowd
from radiofix.simulator.drawing import write_site
from radiofix.simulator.scenes import Scene
from radiofix.simulator.surveys import START_MS, grid_survey
from radiofix.tables import long_table

NAMES = {"phone-1": "Nurse 1", "phone-2": "Porter 2", "tag-1": "Pump 1", "tag-2": "Wheelchair 2"}
_TEST_DEVICES = 40
_TEST_MS = 120_000
_MARK = ".simulated"


def write_scene(scene: Scene, folder: Path, *, motion: bool = False) -> list[Path]:
    """Replaces what an earlier call wrote, but nothing else: a real survey may have the same name.

    With `motion`, the phones of the test send odometers, and the site has walkable ground.
    """
    tables = {}
    for prefix, world, name in (("", scene.wifi, "phone"), ("tags-", scene.ble, "tag")):
        walks = Crowd(world, _TEST_DEVICES, name=name, motion=motion and name == "phone").between(
            START_MS, START_MS + _TEST_MS
        )
        tables[folder / f"{prefix}survey.parquet"] = grid_survey(world)
        tables[folder / f"{prefix}test.parquet"] = walks
    taken = [path for path in (*tables, folder / "site.toml", folder / "plans") if path.exists()]
    if taken and not (folder / _MARK).exists():
        raise RadiofixError(f"{taken[0]} exists, and is not the simulator's. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    for path, survey in tables.items():
        long_table(survey).write_parquet(path)
    return [*tables, write_site(folder, [scene.wifi, scene.ble], NAMES, walls=motion)]
