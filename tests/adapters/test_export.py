"""SHAP and onnxmltools on our models, with only what `docs/recipes/explaining-and-exporting.md` gives."""

import lightgbm as lgb
import numpy as np
import onnxmltools
import onnxruntime
import pytest
import shap
import xgboost as xgb
from numpy.testing import assert_allclose
from onnxmltools.convert.common.data_types import FloatTensorType

import fastobj as fo
from tests.helpers.problems import X, labels

TYPES = [("x", FloatTensorType([None, X.shape[1]]))]
LINKS = {
    "identity": (fo.Huber(), "real", "Regressor"),
    "log": (fo.NegativeBinomial(), "count", "Regressor"),
    "logit": (fo.Focal(), "binary", "Classifier"),
    "softmax": (fo.SoftmaxFocal(), "classes", "Classifier"),
}
QUIET = {"verbose": -1, "n_jobs": 1}
ROWS = X[:200]


def from_onnx(booster):
    if isinstance(booster, (xgb.Booster, xgb.XGBModel)):
        converted = onnxmltools.convert_xgboost(booster, initial_types=TYPES)
    else:
        converted = onnxmltools.convert_lightgbm(booster, initial_types=TYPES, zipmap=False)
    found = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, {"x": ROWS})[-1]
    return found[:, -1] if found.shape[1] <= 2 else found


def predicted(booster, margin=False, rows=ROWS):
    if isinstance(booster, xgb.Booster):
        return booster.predict(xgb.DMatrix(rows), output_margin=margin)
    return booster.predict(rows, raw_score=margin)


def trained(route, loss, kind, estimator):
    """What the user holds, and its booster."""
    y = labels(kind)
    if route == "train":
        return [fo.train({}, xgb.DMatrix(X, y), 10, obj=loss)] * 2
    if route == "lightgbm.train":
        return [fo.lightgbm.train(QUIET, lgb.Dataset(X, y), 10, obj=loss)] * 2
    if route == "lightgbm.cv":
        results = fo.lightgbm.cv(QUIET, lgb.Dataset(X, y), 10, nfold=2, obj=loss, return_cvbooster=True)
        return [results["cvbooster"].boosters[0]] * 2
    if route == "XGB":
        model = getattr(fo, route + estimator)(objective=loss, n_estimators=10).fit(X, y)
        return model, model.get_booster()
    model = getattr(fo.lightgbm, route + estimator)(objective=loss, n_estimators=10, **QUIET).fit(X, y)
    return model, model.booster_


def explained(model, *background, base_values_from=None, **options):
    explainer = shap.TreeExplainer(model, *background, **options)
    explanation = explainer(ROWS)
    if base_values_from is not None:
        explanation.base_values[:] = predicted(base_values_from, margin=True, rows=explainer.data).mean(axis=0)
    return explanation.values.sum(axis=1) + explanation.base_values


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("route", ["train", "XGB", "lightgbm.train", "lightgbm.cv", "LGBM"])
def test_onnx_predicts_the_same_and_contributions_add_up(route, link):
    model, booster = trained(route, *LINKS[link])
    margins = predicted(booster, margin=True)
    assert_allclose(predicted(booster), LINKS[link][0].predict(margins), rtol=1e-5)
    assert_allclose(from_onnx(booster), predicted(booster), rtol=1e-5, atol=1e-6)
    assert_allclose(explained(model), margins, rtol=1e-5, atol=1e-5)
    # Given background data, SHAP 0.51 starts all of XGBoost's classes where the first starts.
    if link == "softmax" and isinstance(booster, xgb.Booster):
        assert_allclose(explained(model, X[-20:], base_values_from=booster), margins, rtol=1e-5, atol=1e-5)
    # Any version adds up the outputs of a LightGBM booster. Both happen with a built-in objective too.
    elif not (link == "softmax" and isinstance(model, lgb.Booster)):
        assert_allclose(explained(model, X[-20:]), margins, rtol=1e-5, atol=1e-5)
    if link == "logit":
        assert_allclose(explained(booster, X[-20:], model_output="probability"), predicted(booster), atol=1e-5)


def test_onnx_needs_the_best_rounds_cut_out_of_xgboosts_booster():
    y, model = labels("count"), fo.XGBRegressor(objective=fo.Poisson(), early_stopping_rounds=5)
    model.fit(X[:1400], y[:1400], eval_set=[(X[1400:], y[1400:])], verbose=False)
    assert_allclose(from_onnx(model.get_booster()[: model.best_iteration + 1]), model.predict(ROWS), rtol=1e-5)


@pytest.mark.parametrize(
    "loss, objective", [(fo.LambdaRank(), "reg:squarederror"), (fo.Cox(), "reg:gamma"), (fo.AFT(), "reg:gamma")]
)
def test_onnx_needs_another_name_for_xgboosts_ranking_and_survival(loss, objective):
    y = labels("classes" if objective == "reg:squarederror" else "positive")
    booster = fo.train({}, xgb.DMatrix(X, y, qid=np.arange(len(X)) // 20), 10, obj=loss)
    expected = predicted(booster)
    assert_allclose(explained(booster), predicted(booster, margin=True), atol=1e-5)
    booster.set_param({"objective": objective})
    assert_allclose(from_onnx(booster), expected, rtol=1e-5, atol=1e-6)


def test_onnx_needs_xgboosts_classifier_where_the_hessians_are_whole_numbers():
    loss = fo.custom_loss(link="logit", hessian=lambda y, margin: np.ones_like(margin))(
        lambda y, margin: np.logaddexp(0, margin) - y * margin
    )()
    booster, classifier = fo.train({}, xgb.DMatrix(X, labels("binary")), 10, obj=loss), xgb.XGBClassifier()
    classifier.load_model(booster.save_raw())
    assert_allclose(from_onnx(classifier), predicted(booster), rtol=1e-5)


def test_onnx_needs_xgboosts_feature_names_dropped():
    booster = fo.train({}, xgb.DMatrix(X, labels("count"), feature_names=list("abcde")), 10, obj=fo.Poisson())
    booster.feature_names = None
    assert_allclose(from_onnx(booster), predicted(booster), rtol=1e-5)


def test_onnx_numbers_the_named_classes_of_a_lightgbm_classifier():
    names = np.array(["low", "middle", "high"])[labels("classes").astype(int)]
    model = fo.lightgbm.LGBMClassifier(objective=fo.Softmax(), n_estimators=10, **QUIET).fit(X, names)
    assert list(model.classes_[from_onnx(model.booster_).argmax(axis=1)]) == list(model.predict(ROWS))
