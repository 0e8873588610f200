from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from maskloop.service.failures import Failure
from maskloop.service.job import TITLES, Job, JobKind
from maskloop.service.schedule import LANES, ProjectState, Trained, TrainingState, due_round, gives_way, plan
from maskloop.workspace import ProjectKey

KEY, NOW = ProjectKey(1, 0), datetime(2030, 1, 1, tzinfo=UTC)
QUICK, THOROUGH = JobKind.QUICK_ROUND, JobKind.THOROUGH_ROUND


def labels(count):
    return dict.fromkeys(range(count), "stamp")


def training(submitted, learned=0, thoroughly=0, idle_s=0, **fields):
    """`submitted` tasks, of which the last round saw `learned`, and the last thorough one `thoroughly`."""
    state = TrainingState(labels(submitted), submitted > 0, NOW - timedelta(seconds=idle_s), Trained())
    digest = replace(state, annotations=labels(thoroughly)).digest
    trained = Trained(annotations=labels(learned), thorough_labels=digest, thorough_tasks=thoroughly)
    return replace(state, trained=trained, **fields)


def kinds(state, now=NOW):
    return [job.kind for job in plan(state, now) if job.kind is not JobKind.WARM_UP]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (training(0), None),
        (training(3, has_objects=False), None),
        (training(1), QUICK),
        (training(1, learned=1), None),
        (training(2, learned=1), QUICK),
        (training(2, learned=3), QUICK),  # an annotation was deleted
        (training(1, learned=1, annotations={0: "edited"}), QUICK),
        # The batch is a tenth of the labelled tasks, or as set.
        (training(42, learned=39, thoroughly=39), None),
        (training(43, learned=39, thoroughly=39), QUICK),
        (training(2, batch=3), None),
        (training(3, batch=3), QUICK),
        (training(4, learned=3, batch=3), None),  # a Submit during the round that learned three
        (training(6, learned=3, batch=3), QUICK),
        # Start Training awaits no batch, but needs something new.
        (training(4, learned=3, batch=3, requested=True), QUICK),
        (training(3, learned=3, requested=True), None),
        # Other classes, another encoder or a tuned decoder; and a serving round that was lost.
        (training(3, learned=3, recipe="new"), QUICK),
        (training(3, learned=3, serving=7), QUICK),
        (training(1, batch=3, recipe="new"), None),
        # The thorough round comes in a pause, or in a busy project whenever it has grown by half.
        (training(4, learned=4, idle_s=61), None),
        (training(5, learned=5, idle_s=59), None),
        (training(5, learned=5, idle_s=61), THOROUGH),
        (training(5, learned=5, thoroughly=5, idle_s=61), None),
        (training(20, learned=20), THOROUGH),
        (training(29, learned=29, thoroughly=20), None),
        (training(30, learned=30, thoroughly=20), THOROUGH),
        (training(41, learned=40, thoroughly=40, idle_s=61), THOROUGH),
        (training(7, learned=6, batch=3, idle_s=61), None),
        # With a pre-labeller, only the decoder learns.
        (training(3, trains_detector=False), None),
        (training(5, trains_detector=False, batch=3, idle_s=61), THOROUGH),
    ],
)
def test_which_round_is_due(state, expected):
    assert due_round(state, NOW) is expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, []),
        ({"upcoming": [1, 2, 3]}, [JobKind.PREPARE] * 2 + [JobKind.AHEAD] + [JobKind.TILES] * 2),
        ({"upcoming": [1], "outdated": [1]}, [JobKind.PREPARE, JobKind.TILES, JobKind.REFRESH]),
        (
            {"upcoming": [1], "outdated": [1], "training": training(0, serving=1)},
            [JobKind.PREPARE, JobKind.TILES],
        ),
        ({"training": training(2, batch=3)}, [JobKind.TILES] * 2),
        ({"upcoming": [1, 2, 3], "ranks": True}, [JobKind.RANK]),
        ({"ranks": True}, []),
        ({"outdated": range(20)}, [JobKind.REFRESH] * 2),
        # What was asked for keeps all optional work waiting, but not a quick round.
        (
            {
                "requested": [1],
                "outdated": [2],
                "training": training(5, learned=5, idle_s=61),
            },
            [JobKind.RETRIEVE],
        ),
        ({"requested": [1], "training": training(1)}, [QUICK, JobKind.RETRIEVE]),
    ],
)
def test_which_jobs_are_planned(fields, expected):
    assert kinds(ProjectState(KEY, **{"training": training(1, learned=1)} | fields)) == expected


@pytest.mark.parametrize(("attempts", "wait_s"), [(1, 15), (2, 30), (5, 240), (9, 3600), (10_000, 3600)])
def test_a_failing_job_waits_twice_as_long_each_time_up_to_an_hour(attempts, wait_s):
    state = ProjectState(KEY, training(1))
    state = replace(state, failures=[Failure(job=plan(state, NOW)[0], attempts=attempts, at=NOW, message="")])
    assert kinds(state, NOW + timedelta(seconds=wait_s - 1)) == []
    assert kinds(state, NOW + timedelta(seconds=wait_s)) == [QUICK]
    assert kinds(replace(state, training=training(2))) == [QUICK]  # new labels may mend it
    assert kinds(replace(state, training=training(1, requested=True))) == [QUICK]


@pytest.mark.parametrize(
    ("running", "other", "expected"),
    [
        (THOROUGH, QUICK, True),
        (THOROUGH, JobKind.RETRIEVE, True),
        (THOROUGH, JobKind.EXPORT, True),
        (THOROUGH, JobKind.SYNC, False),
        (THOROUGH, JobKind.REFRESH, False),
        (JobKind.AHEAD, QUICK, True),
        (JobKind.PREPARE, QUICK, False),
        (JobKind.TILES, QUICK, True),
        (JobKind.TILES, JobKind.COMMAND, False),
        (JobKind.REFRESH, JobKind.RETRIEVE, True),
        (QUICK, JobKind.RETRIEVE, False),
        (JobKind.RETRIEVE, QUICK, False),
    ],
)
def test_optional_work_gives_way_to_what_somebody_waits_for(running, other, expected):
    assert gives_way(Job(kind=running), [Job(kind=other)]) is expected


def test_every_kind_has_one_lane_and_a_title():
    assert sorted(kind for lane in LANES for kind in lane) == sorted(JobKind) == sorted(TITLES)
