"""The UJI data sets, as published, against the long tables that were made from them separately."""

import tarfile

import numpy as np
import pytest

from radiofix.errors import RadiofixError
from radiofix.tables import long_table, read_survey


def test_ujiindoorloc(shared_data):
    archive = shared_data / "originals" / "ujiindoorloc.zip"
    for test, table, count in ((False, "survey", 19_937), (True, "test", 1_111)):
        survey, expected = (
            read_survey(archive, test=test),
            read_survey(shared_data / f"sites/campus/{table}.parquet"),
        )
        assert (len(survey), len(survey.floors), survey.frame) == (count, 13, None)
        assert survey.scans.aps == expected.scans.aps
        assert len(set(survey.scans.device)) == (1 if test else 16)
        heard, also_heard = (s.take(np.flatnonzero(np.diff(s.scans.indptr))) for s in (survey, expected))
        same = ["time", "ap", "rssi", "x", "y"]
        assert long_table(heard).select(same).equals(long_table(also_heard).select(same))


def test_the_uji_library_archived_and_unpacked(shared_data, tmp_path):
    archive = shared_data / "originals" / "uji-library.tar.xz"
    survey, test = (
        long_table(read_survey(shared_data / f"sites/library/{n}.parquet")) for n in ("survey", "test")
    )
    assert long_table(read_survey(archive / "02", test=True)).equals(test)

    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, (m for m in tar if "/02/" in m.name or "/03/trn" in m.name), filter="data")
    (root,) = tmp_path.iterdir()
    for path in (root / "02", root / "db/02", root / "db/02/trn01", root / "0[12]/trn*"):
        assert long_table(read_survey(path)).equals(survey)
    assert set(read_survey(root).scans.device) == {"m02-trn01", "m03-trn01"}
    with pytest.raises(RadiofixError, match="matches none"):
        read_survey(root / "26")
    (root / "db/02/trn01tms.csv").unlink()
    with pytest.raises(RadiofixError, match="02/trn01 needs its rss, crd, tms and ids"):
        read_survey(root)
