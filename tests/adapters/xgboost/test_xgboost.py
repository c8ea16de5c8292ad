"""Losses in XGBoost's own functions and estimators."""

import gc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
from tests.helpers import problems
from tests.helpers.catalogue import data_for, matrix
from tests.helpers.problems import MATCHING, WEIGHTS, X, dmatrix, labels, margins
from tests.helpers.references import XGBOOST

BUILT_INS = [
    (fo.SquaredError(), {"objective": "reg:squarederror"}, "real"),
    (fo.Logistic(), {"objective": "binary:logistic"}, "binary"),
    (fo.Poisson(), {"objective": "count:poisson"}, "count"),
    (fo.Gamma(), {"objective": "reg:gamma"}, "positive"),
    (fo.Tweedie(), {"objective": "reg:tweedie"}, "count"),
    (fo.Tweedie(power=1.2), {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, "count"),
    (fo.Softmax(), {"objective": "multi:softprob", "num_class": 3}, "classes"),
]
# These built-ins start one Newton step from zero, which is not the minimum.
OWN_START = [
    (fo.SquaredLogError(hessian="exact"), {"objective": "reg:squaredlogerror"}, "positive"),
    (fo.Logistic(scale_pos_weight=3), {"objective": "binary:logistic", "scale_pos_weight": 3}, "binary"),
]


def built_in_margins(loss, built_in, dtrain):
    """XGBoost 2 has a rougher start for every link, so there the built-in is given ours."""
    same_start = XGBOOST >= (3, 2) and (loss, built_in) in [case[:2] for case in BUILT_INS]
    start = {} if same_start else {"base_score": loss.params(dtrain)["base_score"]}
    return margins(xgb.train(built_in | MATCHING | start, dtrain, 10))


@pytest.mark.parametrize("loss, built_in, kind", BUILT_INS + OWN_START, ids=repr)
def test_matches_the_built_in_and_a_wrong_hessian_would_not(loss, built_in, kind):
    dtrain = dmatrix(kind)
    expected, params = built_in_margins(loss, built_in, dtrain), loss.params(dtrain) | MATCHING
    assert_allclose(margins(xgb.train(params, dtrain, 10, obj=loss)), expected, atol=1e-4, rtol=0)

    def one_percent_off(predt, dtrain):
        grad, hess = loss(predt, dtrain)
        return grad, hess * 1.01

    assert np.abs(margins(xgb.train(params, dtrain, 10, obj=one_percent_off)) - expected).max() > 1e-4


@pytest.mark.parametrize("weight", [None, WEIGHTS])
def test_squared_error_is_the_built_in_bit_for_bit(weight):
    dtrain, params = xgb.DMatrix(X, labels("real"), weight=weight), {"base_score": 9.5, "subsample": 0.8}
    assert_array_equal(
        margins(xgb.train(params, dtrain, 30, obj=fo.SquaredError())), margins(xgb.train(params, dtrain, 30))
    )


def test_saved_models_predict_on_the_right_scale_without_fastobj(tmp_path):
    cases = [(loss, kind) for loss, _, kind in BUILT_INS] + [(fo.Focal(), "binary"), (fo.NegativeBinomial(), "count")]
    models = [xgb.train(loss.params(dmatrix(kind)), dmatrix(kind), 5, obj=loss) for loss, kind in cases]
    for (loss, _), model, saved in zip(cases, models, problems.predict_without_fastobj(models, tmp_path), strict=True):
        assert_allclose(saved, loss.predict(margins(model)), rtol=1e-5)


def test_new_labels_and_weights_are_seen():
    loss, dtrain = fo.SquaredError(), xgb.DMatrix(X, labels("real"))
    xgb.train({}, dtrain, 2, obj=loss)
    for change in ({"label": labels("count")}, {"weight": WEIGHTS}, {"weight": WEIGHTS[::-1].copy()}):
        (dtrain.set_label if "label" in change else dtrain.set_weight)(*change.values())
        params = {"base_score": 1, "tree_method": "exact"}
        assert_array_equal(margins(xgb.train(params, dtrain, 3, obj=loss)), margins(xgb.train(params, dtrain, 3)))


@pytest.mark.parametrize("loss, kind", [(fo.Poisson(), "count"), (fo.Softmax(), "classes"), (fo.Huber(), "real")])
def test_continuing_on_other_labels_leaves_earlier_trees_alone(loss, kind):
    first = xgb.train(loss.params(dmatrix(kind)), dmatrix(kind), 4, obj=loss)
    other = xgb.DMatrix(X, labels("binary"))
    second = xgb.train(loss.params(other, xgb_model=first), other, 4, obj=loss, xgb_model=first)
    assert_array_equal(margins(second[:4]), margins(first))
    assert not np.allclose(margins(second), margins(first))
    with pytest.raises(ValueError, match="logit link"):
        fo.Logistic().params(other, xgb_model=first)


class Batches(xgb.DataIter):
    def __init__(self, folder):
        super().__init__(cache_prefix=str(folder / "cache"))
        self.reset()

    def reset(self):
        self.pending = [slice(0, 700), slice(700, None)]

    def next(self, input_data):
        if not self.pending:
            return False
        rows = self.pending.pop(0)
        input_data(data=X[rows], label=labels("real")[rows], weight=WEIGHTS[rows])
        return True


@pytest.mark.parametrize("kind", ["quantile", "external", "external quantile", "targets", "base margin"])
def test_every_kind_of_matrix(kind, tmp_path):
    if kind == "external quantile" and XGBOOST < (3, 0):
        pytest.skip("ExtMemQuantileDMatrix came in XGBoost 3.0")
    dtrain = {
        "quantile": lambda: xgb.QuantileDMatrix(X, labels("real"), weight=WEIGHTS),
        "external": lambda: xgb.DMatrix(Batches(tmp_path)),
        "external quantile": lambda: xgb.ExtMemQuantileDMatrix(Batches(tmp_path)),
        "targets": lambda: xgb.DMatrix(X, np.column_stack([labels("real"), labels("count")]), weight=WEIGHTS),
        "base margin": lambda: xgb.DMatrix(X, labels("real"), base_margin=X[:, 4]),
    }[kind]()
    loss, log = fo.SquaredError(), {}
    params = loss.params(dtrain) | {"eval_metric": "rmse"}
    options = {"evals": [(dtrain, "train")], "evals_result": log, "custom_metric": fo.metrics.RMSE()}
    found, expected = margins(xgb.train(params, dtrain, 5, obj=loss, **options)), margins(xgb.train(params, dtrain, 5))
    # There we add the trees up ourselves, and see each one only once it has been rounded on top of the given margin.
    is_added_up = kind == "base margin" and XGBOOST >= (3, 5)
    assert_allclose(found, expected, rtol=0, atol=1e-5 * is_added_up)
    assert_allclose(log["train"]["RMSE"], log["train"]["rmse"], atol=1e-5)


def test_each_target_has_its_own_intercept_and_scale():
    y = np.column_stack([labels("real"), 1e4 * labels("positive")])
    loss = fo.AbsoluteError()
    assert_allclose(loss.intercept(y), [loss.intercept(column) for column in y.T])
    assert_allclose(loss(np.ones_like(y), matrix(y))[1].mean(axis=0), 1, rtol=1e-4)


def test_cv():
    loss, dtrain = fo.Logistic(), dmatrix("binary")
    params = loss.params(dtrain) | MATCHING
    ours = xgb.cv(params, dtrain, 5, obj=loss, custom_metric=loss.metric(fo.metrics.LogLoss()))
    assert_allclose(
        ours["test-LogLoss-mean"], xgb.cv(params, dtrain, 5, metrics="logloss")["test-logloss-mean"], atol=1e-5
    )


def test_xgboosts_own_estimators():
    y, loss = np.column_stack([labels("real"), labels("count")]), fo.SquaredError()
    ours = xgb.XGBRegressor(objective=loss, eval_metric=fo.metrics.MAE(), base_score=3, n_estimators=5)
    ours._estimator_type = "regressor"  # XGBoost 2 looks for it, and scikit-learn has dropped it
    ours.fit(X, y, sample_weight=WEIGHTS, eval_set=[(X, y)], verbose=False)
    assert_array_equal(
        ours.predict(X), xgb.XGBRegressor(base_score=3, n_estimators=5).fit(X, y, sample_weight=WEIGHTS).predict(X)
    )
    assert ours.evals_result()["validation_0"]["MAE"][-1] == pytest.approx(np.abs(ours.predict(X) - y).mean(), abs=1e-5)
    for loss, kind in ((fo.Focal(), "binary"), (fo.Softmax(), "classes")):
        assert xgb.XGBClassifier(objective=loss, n_estimators=10).fit(X, labels(kind)).score(X, labels(kind)) > 0.7


def test_buffers_are_reused_rewritten_and_freed():
    loss = fo.SquaredError()
    y, margin = data_for(loss)
    dtrain = matrix(y)
    grad, hess = loss(margin, dtrain)
    grad[:] = hess[:] = np.nan
    again = loss(margin, dtrain)
    assert again[0] is grad and again[1] is hess
    assert_array_equal(again, loss.grad_hess(y, margin))
    for other in (loss(y, margin), loss(margin, matrix(y)), fo.SquaredError()(margin, dtrain)):
        assert not np.shares_memory(other[0], grad)
    alive = [weakref.ref(grad), weakref.ref(dtrain)]
    del grad, hess, again, dtrain
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "hold",
    [
        list, read_only, pd.Series, pl.Series, pd.DataFrame, pl.DataFrame,
        lambda a: a.astype("float64"), lambda a: a.astype(">f4"), lambda a: a.astype(int), lambda a: a.astype(bool),
        lambda a: a.astype(object), lambda a: pd.Series(a).astype("Int64"), lambda a: np.repeat(a, 2)[::2],
        lambda a: a[::-1].copy()[::-1], lambda a: a[:, None],
    ],
)  # fmt: skip
def test_data_as_users_hold_it(hold):
    clean = np.random.default_rng(0).integers(0, 2, (3, 50)).astype("float32")
    loss, metric = fo.Logistic(), fo.metrics.RMSE()
    held = [hold(array) for array in clean]
    assert_array_equal(np.reshape(loss.grad_hess(*held), (2, -1)), loss.grad_hess(*clean))
    assert metric(*held) == metric(*clean)
    assert loss.intercept(held[0], held[2]) == loss.intercept(clean[0], clean[2])


@pytest.mark.parametrize(
    "y, message",
    [
        (["1", "0"], "real numbers"),
        (pd.Series(["1", "0"]), "real numbers"),
        ([1j, 0], "real numbers"),
        (pd.Series([1, None], dtype="Int64"), "nan in row 1"),
        (np.ma.array([1, 2], mask=[0, 1]), "nan in row 1"),
        ([1, 1e300], "inf in row 1"),
        (np.ones((2, 1, 1)), "shape"),
        (None, "labels are missing"),
        (matrix([1, 2]), "DMatrix comes second"),
    ],
)
def test_labels_that_are_not_numbers(y, message):
    with pytest.raises(ValueError, match=f"SquaredError.*{message}"):
        fo.SquaredError().grad_hess(y, [0, 0])


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="gradient or Hessian is not finite in row 1 .label 3e.38"):
        fo.SquaredError().grad_hess([0, 3e38], [0, -3e38])
