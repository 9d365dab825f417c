"""Faust as its tutorial teaches it: a Record, a Table, a scikit-learn 9-NN and a Redis write per scan.

python -m benchmarks.peers.tutorial MODEL_FOLDER    (only the folder's survey is used)
"""

import asyncio
import json
import sys

import faust
import numpy as np
import redis.asyncio
import uvloop
from sklearn.neighbors import KNeighborsRegressor

import radiofix
from radiofix.kafka.topics import PARTITIONS
from radiofix.settings import Settings
from radiofix.signals.arrays import row_of_each
from radiofix.store.keys import Keys

NOT_HEARD_DBM = -105.0


class Scan(faust.Record, serializer="json"):
    device: str
    time: int
    rssi: dict


def main(settings: Settings, folder: str) -> None:
    survey = radiofix.load(folder).survey
    column = {ap: number for number, ap in enumerate(survey.scans.aps)}
    fingerprints = np.full((len(survey), len(column)), NOT_HEARD_DBM)
    fingerprints[row_of_each(survey.scans.indptr), survey.scans.ap] = survey.scans.rssi_dbm
    knn = KNeighborsRegressor(9).fit(fingerprints, np.column_stack([survey.xy, survey.floor]))

    asyncio.set_event_loop(loop := uvloop.new_event_loop())
    app = faust.App(
        settings.group,
        broker=f"kafka://{settings.kafka}",
        topic_partitions=PARTITIONS,
        web_enabled=False,
        loop=loop,
    )
    positions = app.Table("positions")
    store, keys = redis.asyncio.from_url(settings.redis), Keys(settings.redis_prefix)

    @app.agent(app.topic(settings.scans_topic, value_type=Scan))
    async def locate(scans):
        async for scan in scans:
            levels = np.full((1, len(column)), NOT_HEARD_DBM)
            for ap, level in scan.rssi.items():
                if ap in column:
                    levels[0, column[ap]] = level
            x, y, floor = knn.predict(levels)[0].tolist()
            before_x, before_y = positions.get(scan.device, (x, y))
            x, y = positions[scan.device] = (x + before_x) / 2, (y + before_y) / 2
            fix = {
                "device": scan.device,
                "time": scan.time,
                "x": x,
                "y": y,
                "floor": survey.floors[round(floor)],
            }
            await store.set(keys.position(scan.device), json.dumps(fix), ex=300)

    faust.Worker(app, loglevel="warning", loop=loop).execute_from_commandline()


if __name__ == "__main__":
    main(Settings.from_environment(), sys.argv[1])
