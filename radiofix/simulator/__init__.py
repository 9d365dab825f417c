"""Simulated sites, radios and devices. The same seed gives the same scans.

world = office()
survey = grid_survey(world)
walks = Crowd(world, 20).between(START_MS, START_MS + 60_000)  # scans with their truth
"""

from radiofix.simulator.building import Building
from radiofix.simulator.crowd import Crowd
from radiofix.simulator.drawing import write_site
from radiofix.simulator.radio import BLE, WIFI, Radio
from radiofix.simulator.reports import encode_reports
from radiofix.simulator.scenes import hospital, office, paper_room
from radiofix.simulator.surveys import START_MS, grid_survey, survey_at
from radiofix.simulator.world import World

__all__ = [
    "BLE",
    "START_MS",
    "WIFI",
    "Building",
    "Crowd",
    "Radio",
    "World",
    "encode_reports",
    "grid_survey",
    "hospital",
    "office",
    "paper_room",
    "survey_at",
    "write_site",
]
