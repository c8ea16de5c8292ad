"""Robust and kinked losses are robust: far outliers among the labels hardly change the model."""

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import fastobj as fo
from tests.fitting.test_real_data import air_time
from tests.helpers import tables, textbook


def robust_losses(spread):
    smooth = [cls(delta=spread) for cls in (fo.Huber, fo.PseudoHuber, fo.LogCosh, fo.Fair, fo.Cauchy)]
    kinked = [fo.AbsoluteError(), fo.AbsolutePercentageError(), fo.Quantile(alpha=0.3), fo.Quantile(alpha=0.7)]
    return [*smooth, *kinked, fo.custom_loss(hessian="secant")(textbook.mae)(), fo.custom_loss(textbook.charbonnier)()]


@pytest.mark.slow
@pytest.mark.any_xgboost
@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("index", range(len(robust_losses(1))), ids=list(map(repr, robust_losses(1))))
def test_one_label_in_a_hundred_is_a_sentinel(index, size, record_property):
    X, y = air_time(size)
    (train, test), loss = next(tables.splits(len(y))), robust_losses(0.1 * size)[index]
    spoilt = np.where(np.arange(len(train)) % 100 == 0, 999_999 * size, y[train])

    def median_error(labels):
        model = fo.train({}, xgb.DMatrix(X[train], labels), 100, obj=loss)
        return np.median(np.abs(model.predict(xgb.DMatrix(X[test])) - y[test]))

    record_property("ratio", ratio := float(median_error(spoilt) / median_error(y[train])))
    assert ratio <= 1.5


def floor_of(y, margin, weight=None):
    """A row that meets its label has the Hessian 1/(0.6·S)."""
    weight = np.ones(len(y)) if weight is None else weight
    return 1e-6 / (0.6 * fo.Quantile().grad_hess([0, *y], [0, *margin], [1e-6, *weight])[1][0])


def test_the_scale_does_not_depend_on_how_far_the_outliers_are():
    y = np.random.default_rng(0).normal(size=5000)
    near, far = (floor_of(np.r_[y, np.full(50, sentinel)], np.zeros(5050)) for sentinel in (1e4, 1e30))
    assert near == pytest.approx(far, rel=1e-4)
    assert near == pytest.approx(np.mean(np.sqrt(np.abs(y))) ** 2, rel=0.05)


def test_weights_count_in_the_clipped_scale_as_repeated_rows_do():
    random = np.random.default_rng(0)
    y, repeats = random.standard_cauchy(300) ** 3, random.integers(0, 4, 300)
    assert_allclose(floor_of(y, 0 * y, repeats), floor_of(y.repeat(repeats), np.zeros(repeats.sum())), rtol=1e-4)


def test_labels_that_are_mostly_zero_still_train():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 3))
    y = np.where(X[:, 0] > 1.1, 1000 * np.exp(X[:, 1] / 2), 0)
    model = fo.train({}, xgb.DMatrix(X, y), 100, obj=fo.AbsoluteError())
    assert np.abs(model.predict(xgb.DMatrix(X)) - y).mean() < 0.2 * y.mean()


def test_a_low_quantile_learns_where_most_labels_are_another_than_it_starts_at():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = np.digitize(X[:, 0], [-0.3, 1.8]).astype(float)
    dtrain = xgb.DMatrix(X, y)
    model = fo.train({}, dtrain, 30, obj=fo.Quantile(alpha=0.2, fit_shift=False))
    assert np.abs(model.predict(dtrain) - y).mean() < 0.05
