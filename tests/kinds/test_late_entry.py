"""`Cox` with entry times, and with a matrix's bounds."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
from fastobj.metrics import Concordance
from tests.helpers.catalogue import matrix
from tests.helpers.ordered_references import bounds_of, cox, each_group

LATE = fo.Cox(entry="joined")


def cohort(n_rows, tied=False):
    """Labels, margins, weights and columns. With ties, some rows enter just as others die."""
    random = np.random.default_rng(0)
    joined = np.where(random.random(n_rows) < 0.3, 0, random.uniform(0, 3, n_rows))
    left = joined + random.exponential(1, n_rows) + 1e-3
    joined, left = (np.floor(4 * joined) / 4, np.ceil(4 * left) / 4) if tied else (joined, left)
    y = left * random.choice([-1, 1], n_rows, p=[0.3, 0.7])
    weights = random.uniform(0.5, 2, n_rows) * (np.arange(n_rows) % 11 > 0)
    y, margins, weights, joined = np.array([y, random.normal(size=n_rows), weights, joined], "float32").astype(float)
    return y, margins, weights, {"joined": joined, "ward": random.integers(0, 3, n_rows)}


def total(loss, y, margins, weights, columns):
    strata = each_group(columns["ward"]) if loss.by else [...]
    return sum(cox(y[s], margins[s], weights[s], loss.ties == "efron", columns["joined"][s]) for s in strata)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss", [LATE, LATE.replace(ties="breslow"), LATE.replace(by="ward")], ids=repr)
@pytest.mark.parametrize("n_rows, tied, weighted", [(12, False, False), (150, True, True), (600, False, True)])
def test_it_is_the_partial_likelihood_and_its_float64_differences(loss, n_rows, tied, weighted):
    y, margins, weights, columns = cohort(n_rows, tied)
    weights, given = (weights, weights) if weighted else (np.ones(n_rows), None)
    here, (grad, hess) = total(loss, y, margins, weights, columns), loss.grad_hess(y, margins, given, row_data=columns)
    assert loss.value(y, margins, given, row_data=columns) == pytest.approx(here / weights[y > 0].sum(), rel=1e-6)
    for row in range(12):
        step = 1e-3 * (np.arange(n_rows) == row)
        above, below = (total(loss, y, margins + sign * step, weights, columns) for sign in (1, -1))
        assert_allclose([grad[row], hess[row]], [(above - below) / 2e-3, (above - 2 * here + below) / 1e-6], atol=1e-5)


@pytest.mark.any_xgboost
def test_risks_that_are_far_apart_do_not_cancel():
    y, margins, weights, columns = cohort(600)
    margins = np.float32(margins + 60 * columns["joined"]).astype(float)
    expected = total(LATE, y, margins, weights, columns) / weights[y > 0].sum()
    assert LATE.value(y, margins, weights, row_data=columns) == pytest.approx(expected, rel=1e-6)


@pytest.mark.any_xgboost
def test_start_and_stop_rows_are_their_subject(always_parallel):
    y, margins, _, _ = cohort(70_000, tied=True)
    middle = np.float32(np.abs(y) / 2)
    stretches = np.r_[-middle, y], np.r_[margins, margins]
    starts = {"joined": np.r_[0 * middle, middle]}
    grad = LATE.grad_hess(*stretches, row_data=starts)[0]
    assert_allclose(grad.reshape(2, -1).sum(axis=0), fo.Cox().grad_hess(y, margins)[0], atol=1e-5)
    assert LATE.value(*stretches, row_data=starts) == pytest.approx(fo.Cox().value(y, margins), rel=1e-7)
    assert_array_equal(grad, LATE.replace(n_threads=1).grad_hess(*stretches, row_data=starts)[0])


@pytest.mark.any_xgboost
@pytest.mark.parametrize("by", [None, "ward"])
def test_the_baseline_curve_counts_only_those_who_have_entered(by):
    y, margins, weights, columns = cohort(200, tied=True)
    risks, times = weights * np.exp(margins) * ((columns["ward"] == 1) | (by is None)), [0, 0.6, 2, 99]

    def hazard(until):
        deaths = np.flatnonzero((y > 0) & (y <= until) & (risks > 0))
        return sum(weights[row] / risks[(columns["joined"] < y[row]) & (np.abs(y) >= y[row])].sum() for row in deaths)

    training = {"y_train": y, "margin_train": margins, "sample_weight_train": weights, "row_data_train": columns}
    found = LATE.replace(ties="breslow", by=by).survival([0.5], times, row_data={"ward": [1]}, **training)
    assert_allclose(found[0], np.exp(-np.exp(0.5) * np.array([*map(hazard, times)])), rtol=1e-6)


def test_joining_late_is_no_protection_in_any_entry_point():
    random = np.random.default_rng(0)
    late = random.random(20_000) < 0.5
    joined, life = np.where(late, random.uniform(0.5, 1.5, 20_000), 0), random.exponential(1, 20_000)
    X, y, joined = (column[life > joined] for column in (1.0 * late[:, None], life, joined))
    dtrain, table, both = fo.attach(xgb.DMatrix(X, y), joined=joined), pd.DataFrame({"joined": joined}), np.c_[[0, 1]]
    for margins in (
        fo.train({}, dtrain, 20, obj=LATE).predict(xgb.DMatrix(both), output_margin=True),
        xgb.train({}, dtrain, 20, obj=LATE).predict(xgb.DMatrix(both)),
        fo.cv({}, dtrain, 20, obj=LATE, return_models=True)[1][0].model.predict(xgb.DMatrix(both), output_margin=True),
        fo.XGBRegressor(objective=LATE, n_estimators=20).fit(X, y, row_data=table).predict(both, output_margin=True),
        fo.lightgbm.LGBMRegressor(objective=LATE, verbose=-1).fit(X, y, row_data=table).predict(both, raw_score=True),
    ):
        assert abs(margins[1] - margins[0]) < 0.08
    assert np.diff(fo.train({}, dtrain, 20, obj=fo.Cox()).predict(xgb.DMatrix(both), output_margin=True)) < -0.5


def test_it_sees_new_entry_times_and_refuses_what_would_be_wrong():
    y, margins, _, columns = cohort(50)
    dmatrix = matrix(y)
    for joined in (columns["joined"], columns["joined"] / 2):
        found = LATE.metric()(margins, fo.attach(dmatrix, joined=joined))[1]
        assert found == LATE.value(y, margins, row_data={"joined": joined})
    for call, message in [
        (lambda: LATE.value([1, -2], [0, 0], row_data={"joined": [0, 2]}), "is 2.0 in row 1, and must be before"),
        (lambda: LATE.value([1, -2], [0, 0], row_data={"joined": [np.nan, 0]}), "is nan in row 0"),
        (lambda: LATE.value([1, -2], [0, 0]), "'joined' is missing"),
        (lambda: LATE.metric(Concordance()), "cannot see the entry times"),
        (lambda: fo.train({"eval_metric": "aucpr"}, dmatrix, obj=LATE), "cannot see the entry times"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="the name of a per-row column"):
        fo.Cox(entry=columns["joined"])


def test_bounds_are_read_or_refused():
    y, margins, _, _ = cohort(300)
    X, (lower, upper) = margins[:, None], bounds_of(y)
    expected = fo.XGBRegressor(objective=fo.Cox(), n_estimators=3).fit(X, y).predict(X)
    for label in (None, lower):
        dtrain = xgb.DMatrix(X, label, label_lower_bound=lower, label_upper_bound=upper)
        assert_array_equal(fo.train({}, dtrain, 3, obj=fo.Cox()).predict(dtrain), expected)
        assert fo.Cox().metric(Concordance())(margins, dtrain)[1] == Concordance(risk=True)(y, margins)
    assert_array_equal(
        fo.XGBRegressor(objective=fo.Cox(), n_estimators=3).fit(X, np.c_[lower, upper]).predict(X), expected
    )
    with pytest.raises(ValueError, match="in row 0 are neither.*Use AFT"):
        fo.train({}, xgb.DMatrix(X, label_lower_bound=lower, label_upper_bound=2 * lower), obj=fo.Cox())
