"""Best thresholds and cuts, against searches over all of them with scikit-learn's metrics."""

import itertools
import pickle

import numpy as np
import pytest
from sklearn import metrics as sk

import fastobj
from fastobj.metrics import F1, MCC, Accuracy, QuadraticKappa
from fastobj.metrics._classes import best_cuts
from tests.helpers.catalogue import matrix

pytestmark = pytest.mark.any_xgboost
REFERENCES = {F1: sk.f1_score, MCC: sk.matthews_corrcoef, Accuracy: sk.accuracy_score}


@pytest.fixture(params=["sorted at once", "in buckets"])
def either_way(request, monkeypatch):
    if request.param == "in buckets":
        monkeypatch.setattr(best_cuts, "_FEWEST_BUCKETED", 16)
        monkeypatch.setattr(best_cuts, "_ROWS_PER_BUCKET", 4)


def some_weights(random, n_rows):
    """A few are 0."""
    return (random.uniform(0.1, 3, n_rows) * (random.random(n_rows) > 0.1)).astype("float32")


def kappa(y, grades, weights=None):
    return sk.cohen_kappa_score(y, grades, weights="quadratic", sample_weight=weights)


def of_every_threshold(cls, y, p, weights):
    """The highest value, from the counts at each distinct score. It is quick enough for long curves."""
    order = np.argsort(-p)
    ends = np.flatnonzero(np.diff(p[order], append=-np.inf))
    true, false = (np.append(0, np.cumsum((side * weights.astype(float))[order])[ends]) for side in (y, 1 - y))
    missed, rest = true[-1] - true, false[-1] - false
    with np.errstate(invalid="ignore"):
        product = (true + false) * (missed + rest) * true[-1] * false[-1]
        values = {
            F1: 2 * true / (2 * true + false + missed),
            Accuracy: (true + rest) / (true[-1] + false[-1]),
            MCC: (true * rest - false * missed) / np.sqrt(product),
        }
    return np.nan_to_num(values[cls]).max()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("cls", REFERENCES)
def test_the_best_threshold_is_that_of_a_search_over_all(cls, either_way):
    for seed in range(12):
        random = np.random.default_rng(seed)
        p = np.round(random.random(50), 1 + seed % 2).astype(["float32", "float64"][seed // 2 % 2])
        y = random.random(50) < [p, p**4, 1 - p, 0.9][seed % 4]
        weights = some_weights(random, 50) if seed % 3 else None
        best = max(REFERENCES[cls](y, p > t, sample_weight=weights) for t in [-1, *np.unique(p)])
        fitted = cls(threshold="best").fit(y, p, weights)
        assert cls(threshold="best")(y, p, weights) == pytest.approx(best, abs=1e-12)
        assert fitted(y, p, weights) == pytest.approx(best, abs=1e-7)
        assert REFERENCES[cls](y, fitted.decide(p), sample_weight=weights) == pytest.approx(best, abs=1e-12)


SHAPES = {
    "even": lambda u: u,
    "ties": lambda u: np.round(u, 2).astype("float32"),
    "tiny": lambda u: (u**40).astype("float32"),
    "closer than float32 can tell": lambda u: 0.5 + 1e-11 * u,
    "all tied": lambda u: np.full(len(u), 0.25),
    "nearly all tied": lambda u: np.where(u > 0.999, u, 0.5),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cls", REFERENCES)
def test_a_long_curve_is_searched_exactly(cls, shape):
    random = np.random.default_rng(0)
    u, weights = random.random(300_000), some_weights(random, 300_000)
    y, p = 1.0 * (random.random(len(u)) < u**2), SHAPES[shape](u)
    best = of_every_threshold(cls, y, p, weights)
    assert cls(threshold="best")(y, p, weights) == pytest.approx(best, abs=1e-10)
    fitted = cls().fit(y, p, weights)
    assert fitted(y, p, weights) == pytest.approx(best, abs=1e-7)
    assert cls()(y, fitted.decide(p), weights) == pytest.approx(best, abs=1e-7)
    assert cls(n_threads=1).fit(y, p, weights).threshold == fitted.threshold


def test_every_row_can_be_called_positive_even_with_a_probability_of_0():
    y, p = [1, 1, 1, 0, 1], [0.0, 0.0, 0.0, 0.7, 0.9]
    fitted = F1().fit(y, p)
    assert fitted.decide(p).all() and fitted(y, p) == F1(threshold="best")(y, p) == pytest.approx(8 / 9)
    assert fastobj.from_dict(fitted.to_dict()) == fitted


def test_each_label_has_its_own_threshold():
    random = np.random.default_rng(0)
    p = random.random((400, 3))
    y = random.random((400, 3)) < p ** [1, 3, 8]
    alone = [F1().fit(y[:, k], p[:, k]) for k in range(3)]
    fitted = F1(threshold="best").fit(y, p)
    assert fitted.threshold == tuple(one.threshold for one in alone) and len({*fitted.threshold}) == 3
    expected = sk.f1_score(y, fitted.decide(p), average="macro")
    assert [fitted(y, p), F1(threshold="best")(y, p)] == pytest.approx([expected] * 2)
    assert fitted(p.astype("float32"), matrix(y))[1] == pytest.approx(expected)
    with pytest.raises(ValueError, match="3 thresholds, for 1 label"):
        fitted(y[:, 0], p[:, 0])
    with pytest.raises(ValueError, match="3 thresholds, for 2 label"):
        fitted.decide(p[:, :2])


def test_two_columns_of_probabilities_are_one_label():
    random = np.random.default_rng(0)
    p = random.random(60)
    y, both = random.random(60) < p**3, np.column_stack([1 - p, p])
    best = max(sk.f1_score(y, p > t, average="macro") for t in [-1, *p])
    fitted = F1().fit(y, both)
    assert [F1(threshold="best")(y, both), fitted(y, both)] == pytest.approx([best, best])
    np.testing.assert_array_equal(fitted.decide(both), p > fitted.threshold)
    np.testing.assert_array_equal(F1().decide([[0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]), [1, 2])


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 2), (3, 4, 5, 6), (1, 2, 5)])
def test_the_best_cuts_are_those_of_a_search_over_all(classes, either_way):
    for seed in range(8):
        random, labels = np.random.default_rng(seed), np.array(classes)
        places = random.permutation(np.arange(40) % len(classes))
        scores = np.round([1, 0.3, -1, 0][seed % 4] * places + random.normal(size=40), int(seed % 3 == 0))
        weights = random.uniform(0.1, 3, 40).astype("float32").astype(float) if seed % 2 else np.ones(40)

        def of_places(called, places=places, weights=weights):
            by_chance = np.outer(weights, weights) * (places[:, None] - called) ** 2 / weights.sum()
            return 1 - (weights * (places - called) ** 2).sum() / by_chance.sum()

        choices = itertools.combinations_with_replacement([-np.inf, *np.unique(scores)], len(classes) - 1)
        best = max(of_places(np.searchsorted(cuts, scores)) for cuts in choices)
        y, fitted = labels[places], QuadraticKappa(cuts="best").fit(labels[places], scores, weights)
        assert QuadraticKappa(cuts="best")(y, scores, weights) == pytest.approx(best, abs=1e-12)
        assert [fitted(y, scores, weights), kappa(y, fitted.decide(scores), weights)] == pytest.approx(
            [best] * 2, abs=1e-7
        )
        assert fitted.lowest == classes[0] and len(fitted.cuts) == classes[-1] - classes[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("noise", [0.01, 1, 30])
def test_buckets_lose_no_cuts_on_a_long_curve(monkeypatch, dtype, noise):
    random = np.random.default_rng(0)
    y, weights = random.binomial(7, 0.3, 200_000), some_weights(random, 200_000)
    scores = (y + noise * random.standard_t(3, len(y))).astype(dtype)
    found, fitted = QuadraticKappa(cuts="best")(y, scores, weights), QuadraticKappa().fit(y, scores, weights)
    assert kappa(y, fitted.decide(scores), weights) == pytest.approx(found, abs=1e-6)
    monkeypatch.setattr(best_cuts, "_FEWEST_BUCKETED", np.inf)
    assert QuadraticKappa(cuts="best")(y, scores, weights) == pytest.approx(found, abs=1e-11)


def test_given_cuts():
    y, scores = [0, 1, 2, 2, 1], np.array([0.1, 0.4, 0.9, 0.7, 0.3])
    metric = QuadraticKappa(cuts=[0.3, 0.8])
    np.testing.assert_array_equal(metric.decide(scores), [0, 1, 2, 1, 0])
    assert (
        metric(y, scores) == metric(scores.astype("float32"), matrix(y))[1] == pytest.approx(kappa(y, [0, 1, 2, 1, 0]))
    )
    assert metric.replace(lowest=1)(np.add(y, 1), scores) == pytest.approx(metric(y, scores))
    with pytest.raises(ValueError, match="classes 0 to 2, and the labels run from 1 to 3. Give lowest="):
        metric(np.add(y, 1), scores)
    assert pickle.loads(pickle.dumps(metric)) == fastobj.from_dict(metric.to_dict()) == metric


def test_the_score_of_probabilities_is_the_expected_class():
    random = np.random.default_rng(0)
    p = random.dirichlet(np.ones(4), 500)
    y = (p.cumsum(axis=1) < random.random((500, 1))).sum(axis=1)
    fitted = QuadraticKappa().fit(y, p)
    np.testing.assert_allclose(fitted.cuts, QuadraticKappa().fit(y, p @ np.arange(4)).cuts)
    assert kappa(y, fitted.decide(p)) == pytest.approx(QuadraticKappa(cuts="best")(y, p))
    assert fitted(y, p) > QuadraticKappa()(y, p)


def test_no_rows_no_weight_and_one_class():
    for metric in (F1(threshold="best"), QuadraticKappa(cuts="best")):
        assert np.isnan(metric([], [])) and np.isnan(metric([0, 1], [0.2, 0.6], [0, 0]))
        with pytest.raises(ValueError, match="nothing to fit"):
            metric.fit([], [])
    assert np.isnan(QuadraticKappa(cuts="best")([2, 2], [0.1, 0.7]))
    with pytest.raises(ValueError, match="nothing to fit"):
        QuadraticKappa().fit([2, 2], [0.1, 0.7])


@pytest.mark.parametrize("cls", REFERENCES)
@pytest.mark.parametrize("only", [0, 1])
def test_a_label_of_one_class_rules_neither_out(cls, only):
    p = np.array([0.1, 0.2, 0.7, 0.9])
    assert cls().fit([only] * 4, p).threshold == 0.5
    assert cls().fit([only] * 3 + [1 - only], p, [1, 1, 1, 0]).threshold == 0.5
    assert cls().fit(np.c_[[only] * 4, [0, 1, 1, 1]], np.c_[p, p]).threshold == pytest.approx((0.5, 0.15))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F1(threshold="optimal"), 'a number in .0, 1. or "best"'),
        (lambda: F1(threshold=[0.2, 1.5]), r"threshold must be a finite number in \[0, 1\]"),
        (lambda: QuadraticKappa(cuts=[2, 1]), "numbers that never fall"),
        (lambda: QuadraticKappa(cuts="auto"), 'cuts must be "best"'),
        (lambda: F1(threshold="best").decide([0.3]), "has no numbers yet"),
        (lambda: QuadraticKappa().decide([0.3]), "needs cuts"),
        (lambda: F1().decide([0.3, 1.7]), r"prediction 1.7 in row 1 must be"),
        (lambda: QuadraticKappa(cuts=[1]).decide([0.3, np.nan]), "prediction nan in row 1"),
        (lambda: F1().fit([0, 1], [-1.0, 2.0]), "Is it a margin"),
        (lambda: F1(threshold="best")([0, 1, 0.5], [0.1, 0.2, 0.3]), "label 0.5 in row 2"),
        (lambda: F1(threshold="best")([0, 1], [0.1, np.nan]), "prediction nan in row 1"),
        (lambda: QuadraticKappa(cuts="best")([0, 1.5, 2], [0.1, 0.2, 0.3]), "label 1.5 in row 1"),
        (lambda: MCC(threshold="best")([0, 2], np.full((2, 3), 1 / 3)), "two classes, not 3"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
