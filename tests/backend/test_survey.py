"""Which checks count, and what the page advises."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from maskloop.service.results.survey import Survey
from maskloop.service.status.advice import advise
from maskloop.service.status.summary import Corrections, LabelSummary
from maskloop.studio.labels import LabelledTask
from maskloop_core.dataset import Sample
from maskloop_core.geometry.mask import Window
from maskloop_core.reports.tallies import Tally
from tests.rasters import disc

FRAME, CLASSES, IDS = Window(0, 0, 200, 200), ("plant",), range(1, 41)
PLANTS = tuple(disc(20 + 30 * n, 50, 10) for n in range(5))


def labelled(*ids, partial=False):
    """People find five plants in each image, where the model found four."""
    sample = Sample("image", Path("image"), FRAME.size_hw, PLANTS, partial)
    return [LabelledTask(id, "", samples=(sample,)) for id in ids]


@pytest.fixture
def survey():
    found = {"plant": (4, 4 * PLANTS[0].mask.area)}
    tally = Tally(window=FRAME, extent=FRAME, pixel_m2=None, found=found, at_seams=[])
    return Survey.draw(CLASSES, {id: [tally] for id in IDS}, labelled={1, 2})


def test_ten_checks_correct_the_total(survey):
    report = survey.report(CLASSES, labelled(1, 2, *survey.order[:10]), IDS)
    (plants,) = report.classes
    assert (report.checks, report.population, report.to_check) == (10, 38, [])
    assert plants.count.low < plants.count.total == pytest.approx(200)
    assert plants.area.total == pytest.approx(200 * PLANTS[0].mask.area)
    assert "13 more checks" in report.verdict()


def test_images_that_people_chose_never_count_as_checks(survey):
    assert not {1, 2} & set(survey.order)
    report = survey.report(CLASSES, labelled(1, 2, *survey.order[10:]), IDS)
    assert (report.checks, report.classes[0].count) == (0, None)
    assert "not known" in report.verdict()


def test_checks_after_one_that_was_passed_over_wait_for_it_or_for_its_deletion(survey):
    hard, tasks = survey.order[3], labelled(1, 2, *survey.order[:3], *survey.order[4:10])
    report = survey.report(CLASSES, [*tasks, *labelled(hard, partial=True)], IDS)
    assert (report.checks, report.to_check) == (3, [hard])
    report = survey.report(CLASSES, tasks, set(IDS) - {hard})
    assert (report.checks, report.to_check) == (9, [survey.order[10]])


def test_there_is_no_total_with_an_unfinished_image_or_with_new_images_or_classes(survey):
    checks = labelled(2, *survey.order[:10])
    reports = [
        survey.report(CLASSES, [*labelled(1, partial=True), *checks], IDS),
        survey.report(CLASSES, [*labelled(1), *checks], [*IDS, 41]),
        survey.report((*CLASSES, "weed"), [*labelled(1), *checks], IDS),
    ]
    assert reports[0].to_finish == [1]
    assert not any(report.has_answer or report.classes[0].count for report in reports)


@pytest.mark.parametrize(
    ("corrections", "advice"),
    [
        ([9, 9], "too early"),
        ([9, 9, 9, 9], "first ten images"),
        ([9] * 5 + [5] * 5, "still getting better"),
        ([9] * 5 + [8] * 5, "stopped helping"),
        ([9, 2, 1, 0, 1, 2], "can stop here"),
    ],
)
def test_the_advice_follows_the_corrections(corrections, advice):
    spans = [
        Corrections(first=n, last=n, prelabelled=n > 0, objects=20, corrections=count)
        for n, count in enumerate([20, *corrections])
    ]
    labels = LabelSummary(
        title="", images=0, partial_images=0, objects={"weed": 2}, tasks=99, corrections=spans
    )
    assert advice in " ".join(advise(SimpleNamespace(labels=labels, has_model=True)))
