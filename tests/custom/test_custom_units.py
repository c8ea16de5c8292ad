"""A custom loss gives the same model in any units, and a textbook likelihood keeps its digits."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import betaln, digamma, gammaln

import fastobj as fo
from fastobj.metrics import R2
from tests.helpers.problems import needs_starts

pytestmark = pytest.mark.any_xgboost

_random = np.random.default_rng(0)
X, TREATED, NOISE = _random.normal(size=(4000, 3)), _random.random(4000) < 0.5, _random.normal(size=4000)


def located(*names, **links):
    return fo.custom_loss(outputs=dict.fromkeys(names, "identity") | links, spread=next(iter(links), None))


@located("base", "effect")
def uplift(y, base, effect, treated):
    return (y - base - treated * effect) ** 2


@located("base", "effect")
def absolute_uplift(y, base, effect, treated):
    return np.abs(y - np.where(treated > 0, base + effect, base))


@located("base", "effect", std="log")
def likely_uplift(y, base, effect, std, treated):
    return np.log(std) + ((y - base - treated * effect) / std) ** 2 / 2


@located("centre", "width")
def unlinked_width(y, centre, width):
    return np.log(width) + np.abs(y - centre) / width


@located("low", "high", std="log")
def mixture(y, low, high, std):
    return np.log(std) - np.logaddexp(-(((y - low) / std) ** 2) / 2, -(((y - high) / std) ** 2) / 2)


EFFECTS = X[:, 0] + TREATED * X[:, 1] + 0.2 * NOISE
WIDTHS = 1 + np.abs(X[:, 1])
# The labels, and the truth of the second output.
PROBLEMS = {
    uplift: (EFFECTS, X[:, 1]),
    absolute_uplift: (EFFECTS, X[:, 1]),
    likely_uplift: (EFFECTS, X[:, 1]),
    unlinked_width: (X[:, 0] + WIDTHS * stats.laplace.ppf(stats.norm.cdf(NOISE)), WIDTHS),
    mixture: (np.where(TREATED, 5 + X[:, 1], X[:, 0] - 5) + 0.5 * NOISE, 5 + X[:, 1]),
}


def in_xgboost(loss, y):
    data = fo.attach(xgb.DMatrix(X, y), treated=TREATED)
    return fo.train({"max_depth": 2, "eta": 0.1, "min_child_weight": 20}, data, 100, obj=loss).predict(data)


def in_lightgbm(loss, y):
    data = fo.attach(lgb.Dataset(X, y), treated=TREATED)
    return fo.lightgbm.train({"max_depth": 2, "verbose": -1, "num_threads": 1}, data, 100, obj=loss).predict(X)


@pytest.mark.slow
@pytest.mark.parametrize("train", [pytest.param(in_xgboost, marks=needs_starts), in_lightgbm])
@pytest.mark.parametrize("definition", PROBLEMS, ids=lambda definition: definition.__name__)
def test_every_output_is_learnt_alike_in_any_unit(train, definition):
    y, truth = PROBLEMS[definition]
    fits = [R2()(truth, train(definition(), unit * y)[:, 1] / unit) for unit in (1, 100, 1e6, 0.01)]
    assert min(fits) > (0.7 if definition is unlinked_width else 0.85) and np.ptp(fits) < 0.02


def textbook_counts(y, mean, size):
    return gammaln(size) + gammaln(y + 1) - gammaln(y + size) + size * np.log1p(mean / size) + y * np.log1p(size / mean)


def long_counts(y, mean, size):
    """Too long for one loop."""
    return textbook_counts(y, mean, size) + sum(np.tanh(size / k) for k in range(1, 60)) / 1e9


@pytest.mark.parametrize("function", [textbook_counts, long_counts])
@pytest.mark.parametrize("mean, size", [(3.0, 2.0), (3e6, 20.0), (1e4, 1e6)])
def test_a_textbook_likelihood_keeps_its_digits(function, mean, size):
    loss = fo.custom_loss(outputs={"mean": "log", "size": "log"}, spread=None)(function)()
    y = np.random.default_rng(0).negative_binomial(size, size / (size + mean), 50)
    margins = np.tile(np.log([mean, size], dtype="float32"), (50, 1))
    mean, size = np.exp(margins[0].astype(float))
    assert loss.value(y, margins) == pytest.approx(-stats.nbinom.logpmf(y, size, size / (size + mean)).mean(), abs=1e-5)
    by_size = size * (digamma(size) - digamma(y + size) + np.log1p(mean / size) + (y - mean) / (size + mean))
    expected = np.column_stack([size * (mean - y) / (size + mean), by_size])
    assert_allclose(loss.grad_hess(y, margins)[0], expected, rtol=1e-4, atol=1e-5)


def test_so_do_one_of_a_single_output_its_parameter_and_a_metric():
    def binomial(y, prediction, *, trials=1.0):
        return (
            np.log1p(trials)
            + betaln(y + 1, trials - y + 1)
            - y * np.log(prediction)
            - (trials - y) * np.log1p(-prediction)
        )

    y, trials = np.random.default_rng(0).binomial(30_000_001, 0.25, 50), 30_000_001
    metric = fo.custom_metric(binomial)(trials=trials)
    assert metric(y, np.full(50, 0.25)) == pytest.approx(-stats.binom.logpmf(y, trials, 0.25).mean(), abs=1e-4)
    margin = np.full(50, -np.log(3), "float32")
    expected = -stats.binom.logpmf(y, trials, 1 / (1 + np.exp(-margin.astype(float)))).mean()
    assert fo.custom_loss(link="logit")(binomial)(trials=trials).value(y, margin) == pytest.approx(expected, abs=1e-4)
