"""A newcomer's slips either work, or say what to write."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score

import fastobj as fo
import fastobj.lightgbm
from fastobj import metrics as m
from tests.helpers import ROOT
from tests.helpers.problems import WEIGHTS, X, dmatrix, labels

pytestmark = pytest.mark.filterwarnings("ignore:The argument 'eval_set'")

Y, QUIET = labels("real"), {"verbose": -1}


def test_a_loss_serves_as_a_metric_or_says_how_to():
    data, loss, log = dmatrix("real"), fo.Huber(delta=0.5), {}
    watched = {"evals": [(data, "set")], "verbose_eval": False}
    model = fo.train({}, data, 2, obj=fo.Fair(), custom_metric=loss, evals_result=log, **watched)
    assert log["set"]["Huber"][-1] == pytest.approx(loss.value(Y, model.predict(data), WEIGHTS))
    model = fo.XGBRegressor(eval_metric=loss, n_estimators=2).fit(X, Y, eval_set=[(X, Y)], verbose=False)
    assert model.evals_result()["validation_0"]["Huber"][-1] == pytest.approx(loss.value(Y, model.predict(X)))
    for call in (
        lambda: xgb.train({}, data, 1, custom_metric=loss, **watched),
        lambda: lgb.train(QUIET, lgb.Dataset(X, Y), 1, [lgb.Dataset(X, Y)], feval=loss),
        lambda: fo.Fair().metric(loss),
    ):
        with pytest.raises(TypeError, match=r"Write Huber\(delta=0.5\).metric\(\)"):
            call()


@pytest.mark.parametrize(
    "objective, message",
    [
        ("Cauchy", r"Write fastobj.Cauchy\(\)"),
        ("Normal", r"Write fastobj.distributions.Normal\(\)"),
        (fo.Huber, r"Huber\(\), not Huber"),
        (m.MAE(), "is a metric"),
        ({"name": "Huber"}, "fastobj.from_dict"),
    ],
    ids=repr,
)
def test_an_objective_that_is_no_loss_says_what_to_write(objective, message):
    for call in (
        lambda: fo.train({}, dmatrix("real"), obj=objective),
        lambda: fo.cv({"objective": objective}, dmatrix("real")),
        lambda: fo.XGBRegressor(objective=objective).fit(X, Y),
        lambda: fo.lightgbm.train(QUIET, lgb.Dataset(X, Y), obj=objective),
        lambda: fo.lightgbm.LGBMRegressor(objective=objective).fit(X, Y),
    ):
        with pytest.raises(TypeError, match=message):
            call()


def test_a_metric_as_the_libraries_own_objective_is_named():
    with pytest.raises(TypeError, match="is a metric"):
        xgb.train({}, dmatrix("real"), obj=m.MAE())
    with pytest.raises(TypeError, match="is a metric"):
        lgb.train(QUIET | {"objective": m.MAE()}, lgb.Dataset(X, Y))


def test_a_parameter_by_position_gets_its_name():
    for call, advice in [
        (lambda: fo.Quantile(0.9), "Quantile(alpha=0.9)"),
        (lambda: fo.Focal(2, 0.25), "Focal(gamma=2, alpha=0.25)"),
        (lambda: m.NDCG(10), "NDCG(k=10)"),
        (lambda: m.MAE([1], [2]), "MAE()(y, prediction)"),
        (lambda: fo.custom_loss(lambda y, margin, *, power=2: (y - margin) ** power)(3), "<lambda>(power=...)"),
    ]:
        with pytest.raises(TypeError) as refusal:
            call()
        assert advice in str(refusal.value)


@pytest.mark.any_xgboost
def test_a_metric_or_a_loss_serves_as_scoring():
    model = LinearRegression()
    for ours, theirs in ((m.MAE(), "neg_mean_absolute_error"), (m.R2(), "r2")):
        found, expected = (cross_val_score(model, X, Y, scoring=one, error_score="raise") for one in (ours, theirs))
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    small, loss = fo.XGBRegressor(objective=fo.Huber(), n_estimators=2), fo.Huber()
    found = [cross_val_score(small, X, Y, cv=2, scoring=one) for one in (loss, loss.metric(), loss.metric().scorer())]
    assert (found[0] < 0).all() and (found[0] == found[1:]).all()
    search = GridSearchCV(model, {}, scoring=m.MAE())
    with pytest.raises(TypeError, match=r"scoring=MAE\(\).scorer\(\)"):
        search.fit(X, Y, sample_weight=WEIGHTS)
    with config_context(enable_metadata_routing=True), pytest.raises(TypeError, match=r"scoring=MAE\(\).scorer\(\)"):
        search.fit(X, Y, sample_weight=WEIGHTS)


def test_dir_lists_the_estimators():
    assert {"XGBRegressor", "XGBClassifier", "XGBRanker", "Huber", "from_dict"} <= set(dir(fo))
    assert {"LGBMRegressor", "LGBMClassifier", "LGBMRanker", "train"} <= set(dir(fo.lightgbm))


# Each `type: ignore` marks a mistake that a type checker must find.
PROGRAM = """
from typing import Any, assert_type

import numpy as np

import fastobj
import fastobj.lightgbm
from fastobj.metrics import MAE


@fastobj.custom_loss(link="log")
def costly(y: np.ndarray, margin: np.ndarray, cost: np.ndarray, *, power: float = 2.0) -> Any:
    return cost * np.abs(margin - y) ** power


@fastobj.custom_metric
def within(y: np.ndarray, prediction: np.ndarray, *, share: float) -> Any:
    return np.abs(y - prediction) < share


loss: fastobj.Loss = costly(power=3)
metric: fastobj.Metric = within(share=0.1, n_threads=2)
assert_type(costly().value([1], [2]), float)
costly(powers=3)  # type: ignore[call-overload]
within(share="all")  # type: ignore[call-overload]

model = fastobj.XGBRegressor(objective=loss, eval_metric=[MAE(), "rmse"], max_depth=3, sampling_method="uniform")
assert_type(model.fit([[1]], [1]), fastobj.XGBRegressor)
fastobj.XGBRanker(objective=fastobj.LambdaRank(k=10))
fastobj.lightgbm.LGBMClassifier(objective=fastobj.Focal(), num_leaves=7)
fastobj.XGBClassifier(max_depth="3")  # type: ignore[arg-type]
fastobj.lightgbm.LGBMRegressor(objective=3)  # type: ignore[arg-type]
fastobj.Quantile(0.9)  # type: ignore[call-arg, arg-type]
fastobj.Hubber()  # type: ignore[attr-defined]
"""


@pytest.mark.any_xgboost
def test_a_type_checker_sees_the_real_signatures(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api", reason="it comes with the group `lint`")
    monkeypatch.chdir(ROOT)
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, _, _ = mypy.run([str(program), "--warn-unused-ignores", "--follow-imports=silent"])
    assert report.startswith("Success"), report
