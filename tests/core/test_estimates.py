import numpy as np
import pytest

from maskloop_core.reports.estimates import Estimate, checks_to_halve, estimate_class

IMAGES = 400


def field(kind):
    """Return the true and the found count and area of each image."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(4, 8, IMAGES) if kind != "rare" else rng.gamma(0.3, 2, IMAGES)
    true = rng.poisson(rates)
    found = {
        "good": rng.binomial(true, 0.95) + rng.poisson(0.5, IMAGES),
        "biased": rng.binomial(true, 0.6),
        "useless": rng.poisson(20, IMAGES),
        "rare": rng.binomial(true, 0.5) + rng.poisson(0.1, IMAGES),
    }[kind]
    return (np.column_stack([counts, counts * 50]) for counts in (true, found))


def surveys(true, found, checks):
    orders = (np.random.default_rng(seed).permutation(IMAGES) for seed in range(300))
    return [count for order in orders if (count := estimate_class(found[order], true[order[:checks]])[0])]


def width(estimates):
    return np.median([estimate.high - estimate.low for estimate in estimates])


@pytest.mark.parametrize("kind", ["good", "biased", "useless", "rare"])
def test_the_interval_covers_the_truth_whatever_the_model(kind):
    true, found = field(kind)
    estimates, total = surveys(true, found, 10), true[:, 0].sum()
    assert np.mean([estimate.low <= total <= estimate.high for estimate in estimates]) >= 0.93
    assert np.mean([estimate.total for estimate in estimates]) == pytest.approx(total, rel=0.15)


def test_a_good_model_narrows_the_interval_and_the_promised_checks_halve_it():
    true, found = field("good")
    first = width(surveys(true, found, 10))
    assert first < width(surveys(true, 0 * found, 10)) / 3
    assert 0.3 < width(surveys(true, found, 10 + checks_to_halve(10, IMAGES))) / first <= 0.52


def test_too_few_checks_or_sightings_give_no_figure():
    true, found = field("good")
    assert estimate_class(found, true[:9]) == estimate_class(found, 0 * true[:20]) == (None, None)
    count, area = estimate_class(found, true[:20] * (np.arange(20) < 3)[:, None])
    assert count
    assert area is None


def test_flawless_checks_still_leave_doubt_until_every_image_is_checked():
    ones = np.ones((30, 2))
    count, _ = estimate_class(ones, ones[:10], known=(5, 5))
    assert 15 <= count.low < count.total == 35 < count.high
    assert estimate_class(ones[:3], 2 * ones[:3], known=(5, 1)) == (Estimate(11, 11, 11), Estimate(7, 7, 7))


def test_a_model_that_finds_few_of_an_even_class_does_not_inflate_the_total():
    true, found = np.zeros((IMAGES, 2)), np.zeros((IMAGES, 2))
    true[:320], found[:40] = 1, 1
    assert np.mean([estimate.low <= 320 <= estimate.high for estimate in surveys(true, found, 10)]) >= 0.93
