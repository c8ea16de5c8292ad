"""What users write before they have read the manual."""

import json
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk
from sklearn.base import clone
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

import fastobj as fo
from fastobj import metrics as m
from fastobj._adapters import notes
from tests.helpers.catalogue import EVERY_METRIC
from tests.helpers.problems import WEIGHTS, X, dmatrix, labels, margins

QUIET = {"verbose": -1, "n_jobs": 1}
LIBRARIES = pytest.mark.parametrize("module, prefix, params", [(fo, "XGB", {}), (fo.lightgbm, "LGBM", QUIET)])
CLASSES = labels("classes").astype(int)


def map3(y, prediction):
    rank = np.sum(prediction > np.sum(y * prediction, axis=1, keepdims=True), axis=1) + 1
    return (rank <= 3) / rank


def priced(y, prediction, price, cost, *, power=2.0):
    return cost * np.sum(price * np.abs(prediction - y) ** power, axis=1)


def of_totals(y, prediction):
    return np.sum(np.mean(prediction - y, axis=0) ** 2) + np.sum(y * prediction, axis=1)


@pytest.mark.parametrize("function, n_classes", [(map3, 5), (map3, 200), (priced, 5), (of_totals, 5)])
def test_a_custom_metric_of_classes_equals_numpy(function, n_classes):
    random = np.random.default_rng(0)
    p, y = random.dirichlet(np.ones(n_classes), 300).astype("float32"), random.integers(0, n_classes, 300)
    columns = {"price": random.random(p.shape), "cost": random.random(300)} if function is priced else {}
    metric = fo.custom_metric(link="softmax", maximize=True)(function)()
    expected = np.mean(function(np.eye(n_classes)[y], p.astype(float), **columns))
    for twin in (metric, clone(metric), fo.from_dict(json.loads(json.dumps(metric.to_dict())))):
        assert twin == metric and twin(y, p, row_data=columns) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("objective", [fo.Softmax(), fo.Ordinal(), "multi:softprob"], ids=repr)
def test_a_custom_metric_of_classes_in_training(objective):
    metric = fo.custom_metric(link="softmax", maximize=True)(map3)()
    model = fo.XGBClassifier(objective=objective, eval_metric=metric, n_estimators=3)
    model.fit(X, CLASSES, eval_set=[(X, CLASSES)], verbose=False)
    expected = map3(np.eye(3)[CLASSES], model.predict_proba(X)).mean()
    assert [model.evals_result()["validation_0"]["map3"][-1], metric.scorer()(model, X, CLASSES)] == pytest.approx(
        [expected] * 2
    )


def test_a_custom_metric_of_classes_names_what_is_wrong():
    metric = fo.custom_metric(link="softmax")(map3)()
    for y, p, message in [
        ([0, 1], [0.2, 0.7], "a probability for each class"),
        ([0, 1], [[0.2, 0.8], [-1.0, 2.0]], "Is it a margin"),
        ([0, 2], [[0.2, 0.8], [0.5, 0.5]], "label 2.0 in row 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            metric(y, p)
    with pytest.raises(ValueError, match='link="softmax"'):
        fo.custom_metric(map3)()
    with pytest.raises(ValueError, match='link="softmax"'):
        fo.custom_metric(multi_target=True)(map3)()([0, 1], np.full((2, 3), 1 / 3))
    with pytest.raises(ValueError, match="already applied its link"):
        fo.custom_metric(link="log")


@LIBRARIES
def test_predict_adds_the_offset(module, prefix, params):
    exposure = np.random.default_rng(0).uniform(1, 9, len(X))
    rows, y = pd.DataFrame({"le": np.log(exposure)}), np.random.default_rng(1).poisson(exposure * np.exp(X[:, 0] / 2))
    model = getattr(module, prefix + "Regressor")(objective=fo.Poisson().with_offset("le"), n_estimators=20, **params)
    totals = model.fit(X, y, row_data=rows).predict(X, row_data=rows)
    assert totals.sum() == pytest.approx(y.sum(), rel=0.05)
    assert_allclose(totals, model.predict(X) * exposure, rtol=1e-5)
    raw = {"output_margin" if prefix == "XGB" else "raw_score": True}
    assert_allclose(model.predict(X, row_data=rows, **raw), np.log(totals), atol=1e-5)
    with pytest.raises(ValueError, match="'le' is missing"):
        model.predict(X, row_data={"other": exposure})
    for objective in (fo.Poisson(), None):
        with pytest.raises(ValueError, match="row_data is for (an|the) offset"):
            clone(model).set_params(objective=objective).fit(X, y).predict(X, row_data=rows)


@LIBRARIES
@pytest.mark.parametrize("loss, width", [(fo.Logistic(), ()), (fo.Softmax(), (3,)), (fo.Ordinal(), ())], ids=repr)
def test_a_classifier_adds_the_offset(module, prefix, params, loss, width):
    y, rows = np.minimum(CLASSES, 1 if loss == fo.Logistic() else 2), {"prior": np.resize(X[:, 4], (len(X), *width))}
    model = getattr(module, prefix + "Classifier")(objective=loss.with_offset("prior"), n_estimators=3, **params)
    bare = model.fit(X, y, row_data=rows).predict(X, **{"output_margin" if prefix == "XGB" else "raw_score": True})
    chances = model.predict_proba(X, row_data=rows)
    expected = fo.loss_of(model).predict(bare + rows["prior"])
    assert_allclose(chances if expected.ndim == 2 else chances[:, 1], expected, atol=1e-6)
    assert_array_equal(model.predict(X, row_data=rows), chances.argmax(axis=1))


@pytest.mark.parametrize("cls", [fo.Softmax, fo.SoftmaxFocal])
def test_balanced_class_weights_are_scikit_learns(cls):
    totals = np.bincount(CLASSES, WEIGHTS)
    balanced, by_hand = cls(class_weight="balanced"), cls(class_weight=totals.sum() / (3 * totals))
    models = [fo.train({"max_depth": 2}, dmatrix("classes"), 3, obj=loss) for loss in (balanced, by_hand)]
    assert_allclose(*map(margins, models), atol=1e-5)
    unweighted = cls(class_weight=compute_class_weight("balanced", classes=np.arange(3), y=CLASSES))
    assert balanced.value(CLASSES, X[:, :3]) == pytest.approx(unweighted.value(CLASSES, X[:, :3]))
    assert fo.loss_of(models[0]) == balanced


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("objective", ["binary:logistic", fo.Logistic()], ids=repr)
def test_xgboosts_classifier_takes_class_weight_as_lightgbms_does(objective):
    y, model = labels("binary"), fo.XGBClassifier(objective=objective, n_estimators=3)
    found = clone(model.set_params(class_weight="balanced")).fit(X, y, sample_weight=WEIGHTS).predict_proba(X)
    model.set_params(class_weight=None).fit(X, y, sample_weight=WEIGHTS * compute_sample_weight("balanced", y))
    assert_array_equal(found, model.predict_proba(X))


@pytest.mark.parametrize("convert", [pa.table, pa.RecordBatch.from_pydict, lambda d: pa.concat_tables([pa.table(d)])])
def test_an_arrow_table_is_row_data(convert):
    columns = {"day": [1, 1, 1, 2, 2, 2], "name": [*"aaabbb"], "shift": [0.0, 1, 2, 0, 1, 2]}
    table, y, scores = convert(columns), [1, 2, 3, 1, 2, 3], np.arange(6.0)
    assert m.Spearman(by="day")(y, scores, row_data=table) == m.Spearman(by="name")(y, scores, row_data=table) == 1
    loss = fo.Poisson().with_offset("shift")
    assert loss.value(y, scores, row_data=table) == loss.value(y, scores, row_data=columns)
    model = fo.XGBRegressor(objective=loss, n_estimators=1, min_child_weight=0).fit(scores[:, None], y, row_data=table)
    assert_array_equal(model.predict(scores[:, None], row_data=table), model.predict(scores[:, None], row_data=columns))
    with pytest.raises(ValueError, match="offset 'shift' is nan in row 1"):
        loss.value(y, scores, row_data=convert(columns | {"shift": [0.0, None, 2, 0, 1, 2]}))


@fo.custom_loss(labels=(1e-7, None), intercept=1e-5)
def with_small_numbers(y, margin, *, floor=1e-9):
    return (margin - y) ** 2 / (y + floor) + 2.0**-30 * margin


@pytest.mark.any_xgboost
def test_yamls_exponents_are_numbers_where_numbers_belong():
    def read(text):
        return fo.from_dict(yaml.safe_load(text))

    assert read("{name: sum, terms: [{name: Huber, delta: 2e0}], weights: [1e-3]}") == 0.001 * fo.Huber(delta=2)
    assert read("{name: Softmax, class_weight: {1: 1e2}}") == fo.Softmax(class_weight={1: 100})
    assert read("{name: Quantile, alpha: [1e-2, 5E-1]}") == fo.Quantile(alpha=(0.01, 0.5))
    assert read("{name: AUC, by: '1e3'}") == m.AUC(by="1e3")
    assert read(json.dumps(with_small_numbers().to_dict())) == with_small_numbers()
    with pytest.raises(ValueError, match="delta must be"):
        read("{name: Huber, delta: 1e}")


@pytest.mark.any_xgboost
def test_a_dictionary_that_would_take_long_to_open_is_refused_but_a_models_own_opens(monkeypatch):
    def entries(n_steps):
        formula = [["margin", f"o{k}"] for k in range(16)] + [["label"]]
        formula += [["logaddexp", place - 1, place - 17] for place in range(17, n_steps)]
        outputs = [[f"o{k}", "identity"] for k in range(16)]
        return {"name": "custom_loss", "function": "f", "outputs": outputs, "formula": formula}

    with pytest.raises(ValueError, match="2,000 steps and 16 outputs is past the limit"):
        fo.from_dict(entries(2000))
    monkeypatch.setattr("fastobj._dicts.MAX_FURTHER_STEPS", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        fo.from_dict({"name": "sum", "terms": [entries(40)] * 2, "weights": [1, 1]})
    model = xgb.train({}, dmatrix("real"), 1)
    notes.into_xgboost(model, {notes.LOSS: entries(80)})
    assert len(fo.loss_of(model).outputs) == 16


@pytest.mark.parametrize("metric", [*EVERY_METRIC, m.Pinball(alpha=0.9), m.TweedieDeviance(power=1.2)], ids=repr)
def test_a_metric_as_the_objective_names_a_loss(metric):
    with pytest.raises(TypeError, match="is a metric.*Train with fastobj") as raised:
        fo.train({}, dmatrix("real"), 1, obj=metric)
    advised = eval(str(raised.value).partition("Train with ")[2].partition(", and")[0], {"fastobj": fo})
    assert isinstance(advised, fo.Loss)
    assert all(getattr(advised, name) == getattr(metric, name) for name in ("alpha", "power") if hasattr(metric, name))


def test_so_does_one_of_scikit_learns():
    with pytest.raises(TypeError, match=r"f1_score is a metric.*fastobj.Logistic\(\)"):
        fo.XGBClassifier(objective=sk.f1_score).fit(X, labels("binary"))
    with pytest.raises(TypeError, match=r"fastobj.Quantile\(alpha=0.9\)"):
        fo.train({}, dmatrix("real"), 1, obj=partial(sk.mean_pinball_loss, alpha=0.9))
    with pytest.raises(TypeError, match="fastobj.custom_loss"):
        fo.train({}, dmatrix("real"), 1, obj=sk.max_error)


def test_a_metric_as_the_objective_of_either_librarys_own_training():
    with pytest.raises(TypeError, match=r'fastobj.Logistic\(\).*threshold="best"'):
        xgb.train({}, dmatrix("binary"), 1, obj=m.F1())
    with pytest.raises(TypeError, match=r'fastobj.Ordinal\(\).*cuts="best"'):
        lgb.train(QUIET | {"objective": m.QuadraticKappa()}, lgb.Dataset(X, CLASSES), 1)
    with pytest.raises(TypeError, match=r"its loss, Huber\(delta=1.0\)"):
        fo.XGBRegressor(objective=fo.Huber().metric()).fit(X, CLASSES)
