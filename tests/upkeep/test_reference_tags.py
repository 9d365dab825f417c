from dataclasses import replace

import msgspec
import numpy as np
import pytest

from radiofix.engine.engine import Engine
from radiofix.models.folder import load_model
from radiofix.simulator import START_MS, Crowd
from radiofix.site.site import ReferenceTag, Site
from radiofix.upkeep.reference_tags import MEMORY_MS, ReferenceTags, TagScore, merged, summarize

PLACES = [(f"tag-{n}", 4.0 + 7 * n, 3.0 + 3 * n, "1") for n in range(4)]
SITE = Site(
    names={"tag-0": "door tag"},
    reference_tags={tag: ReferenceTag(tag, floor, (x, y)) for tag, x, y, floor in PLACES},
)


def watched(model, world, places):
    scans = Crowd.standing(world, [*places, ("phone", 1, 1, "2")]).between(START_MS, START_MS + 30_000).scans
    fixes, tags = Engine(model, Site()).process(scans.numbered_from(model.aps)).fixes, ReferenceTags(SITE)
    tags.observe(fixes)
    return tags, fixes


def test_tags_in_their_places_give_the_true_error_and_no_alarm(knn_folder, small_world):
    model = load_model(knn_folder)
    tags, fixes = watched(model, small_world, PLACES)
    shared = msgspec.msgpack.decode(msgspec.msgpack.encode(tags.scores(0)), type=dict[str, TagScore])
    summary = summarize(SITE, shared, model.expected.mean_error_m)
    errors_m = [np.hypot(*(fixes.xy[fixes.device == tag] - (x, y)).T).mean() for tag, x, y, _ in PLACES]
    assert summary.mean_error_m == pytest.approx(np.mean(errors_m), rel=0.02)
    assert (summary.heard, summary.floor_hits, summary.problems, summary.degraded) == (4, 1, [], False)

    tags.follow(
        replace(SITE, reference_tags=SITE.reference_tags | {"tag-1": ReferenceTag("tag-1", "2", (0, 0))})
    )
    assert tags.scores(1).keys() == {"tag-0", "tag-2", "tag-3"}
    silent = summarize(SITE, tags.scores(MEMORY_MS), 2.0)
    assert (silent.heard, silent.mean_error_m, silent.degraded) == (0, None, False)
    assert silent.problems[0] == "door tag has had no fix for 10 minutes."


def test_a_model_that_misplaces_the_tags_is_degraded(knn_folder, small_world):
    mirrored = [(tag, 30 - x, 15 - y, floor) for tag, x, y, floor in PLACES]
    summary = summarize(SITE, watched(load_model(knn_folder), small_world, mirrored)[0].scores(0), None)
    assert summary.degraded and summary.coverage < 0.3
    assert summary.problems[0].endswith("m off, outside its circle.")


def test_one_moved_tag_is_named_but_raises_no_alarm():
    scores = dict.fromkeys(SITE.reference_tags, TagScore(1, 50, 50, 1.5, 1, 1))
    summary = summarize(SITE, merged([{"tag-0": TagScore(2, 50, 50, 9, 0, 1)}, scores]), 2.0)
    assert (summary.problems, summary.degraded) == (
        ["door tag is placed 9.0 m off, outside its circle."],
        False,
    )
