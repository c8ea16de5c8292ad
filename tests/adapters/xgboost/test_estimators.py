import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastobj as fo
from fastobj import metrics as m
from tests.helpers import problems
from tests.helpers.problems import WEIGHTS, X, dmatrix, labels

CASES = [
    (fo.XGBRegressor, fo.Poisson(), "count"),
    (fo.XGBRegressor, fo.Quantile(alpha=0.8), "real"),
    (fo.XGBClassifier, fo.Focal(), "binary"),
    (fo.XGBClassifier, fo.Softmax(), "classes"),
    (fo.XGBClassifier, fo.SoftmaxFocal(), "binary"),
]


@fo.custom_loss
def offset(y, margin, shift, *, power=2.0):
    return np.abs(margin + shift - y) ** power


def predictions(model):
    if not sklearn.base.is_classifier(model):
        return model.predict(X)
    probabilities = model.predict_proba(X)
    assert_array_equal(model.predict(X), probabilities.argmax(axis=1))
    return probabilities


def fitted(cls, loss, kind, **params):
    return cls(objective=loss, n_estimators=5, **params).fit(X, labels(kind), sample_weight=WEIGHTS)


@pytest.mark.parametrize("cls, loss, kind", CASES)
def test_predicts_what_train_does_however_it_is_stored(cls, loss, kind, tmp_path):
    model = fitted(cls, loss, kind)
    booster = fo.train({}, dmatrix(kind), 5, obj=loss)
    expected = booster.predict(xgb.DMatrix(X))
    model.save_model(tmp_path / "model.json")
    loaded, kept = cls(), cls(objective=loss)
    for blank in (loaded, kept):
        blank.load_model(tmp_path / "model.json")
    refitted = sklearn.clone(model).fit(X, labels(kind), sample_weight=WEIGHTS)
    for twin in (model, loaded, kept, refitted, pickle.loads(pickle.dumps(model))):
        found = predictions(twin)
        assert_allclose(found[:, 1] if found.ndim > expected.ndim else found, expected, rtol=1e-5)
    assert model.get_params() == cls(objective=loss, n_estimators=5).get_params() and kept.objective == loss
    contributions = model.get_booster().predict(xgb.DMatrix(X), pred_contribs=True)
    assert_allclose(contributions.sum(axis=-1), model.predict(X, output_margin=True), atol=1e-4)


def test_saved_models_need_no_fastobj(tmp_path):
    models = [fitted(*case) for case in CASES]
    for model, saved in zip(models, problems.predict_without_fastobj(models, tmp_path), strict=True):
        assert_array_equal(saved, model.get_booster().predict(xgb.DMatrix(X)))


def test_early_stopping_with_weights_categories_and_mixed_metrics():
    lowest = fo.make_metric(
        lambda y, margin, sample_weight: margin.min(), maximize=False, name="lowest", takes_margin=True
    )
    frame, y = pd.DataFrame(X).add_prefix("x").assign(x0=pd.Categorical(np.rint(X[:, 0]).astype(int))), labels("binary")
    model = fo.XGBClassifier(
        objective=fo.Logistic(), eval_metric=["logloss", lowest, m.F1()], early_stopping_rounds=8, learning_rate=0.05,
        enable_categorical=True, scale_pos_weight=2,
    )  # fmt: skip
    model.fit(
        frame[:1400],
        y[:1400],
        eval_set=[(frame[1400:], y[1400:])],
        sample_weight_eval_set=[WEIGHTS[1400:]],
        verbose=False,
    )
    log = model.evals_result()["validation_0"]
    assert list(log) == ["logloss", "lowest", "F1"] and log["lowest"][-1] < 0
    assert model.best_iteration == np.argmax(log["F1"]) == len(log["F1"]) - 9
    assert model.best_score == pytest.approx(m.F1().scorer()(model, frame[1400:], y[1400:], WEIGHTS[1400:]))
    assert model.set_params(max_depth=2, objective__scale_pos_weight=2).eval_metric[-1] == m.F1()


def test_users_base_score_and_continuing():
    assert problems.base_score(fitted(*CASES[0], base_score=7).get_booster()) == 7
    assert np.ptp(fitted(*CASES[0], max_delta_step=0.01).predict(X, output_margin=True)) < 0.031
    first = fitted(*CASES[3])
    second = sklearn.clone(first).fit(X, labels("classes"), sample_weight=WEIGHTS, xgb_model=first)
    assert_allclose(second.predict_proba(X, iteration_range=(0, 5)), first.predict_proba(X))
    with pytest.raises(ValueError, match="model to continue"):
        fo.XGBRegressor(objective=fo.Huber()).fit(X, labels("count"), xgb_model=fitted(*CASES[0]))


@pytest.mark.parametrize("objective", ["count:poisson", lambda y_true, y_pred: (y_pred - y_true, np.ones_like(y_true))])
@pytest.mark.parametrize("eval_metric", [None, m.MAE()])
def test_other_objectives_pass_through(objective, eval_metric):
    y = labels("count")
    ours = fo.XGBRegressor(objective=objective, eval_metric=eval_metric, n_estimators=3, base_score=2)
    ours.fit(X, y, eval_set=[(X, y)], verbose=False)
    assert_array_equal(
        ours.predict(X), xgb.XGBRegressor(objective=objective, n_estimators=3, base_score=2).fit(X, y).predict(X)
    )
    if eval_metric:
        assert ours.evals_result()["validation_0"]["MAE"][-1] == pytest.approx(eval_metric(y, ours.predict(X)))


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_grid_search_really_changes_the_loss(backend):
    pipeline = make_pipeline(StandardScaler(), fo.XGBClassifier(objective=fo.Focal(), n_estimators=10, n_jobs=1))
    scoring = {"log": m.LogLoss().scorer(), "margin": fo.Logistic().metric().scorer(), "theirs": "neg_log_loss"}
    search = GridSearchCV(
        pipeline, {"xgbclassifier__objective__gamma": [5, 0]}, scoring=scoring, refit="log", cv=2, n_jobs=2
    )
    with joblib.parallel_config(backend):
        results = search.fit(X, labels("binary")).cv_results_
    assert search.best_estimator_[-1].objective == fo.Focal(gamma=0)
    assert results["mean_test_log"][0] < results["mean_test_log"][1] - 0.05
    for name in ("log", "margin"):
        assert_allclose(results[f"mean_test_{name}"], results["mean_test_theirs"], rtol=1e-5)


def test_row_data_reaches_fits_folds_and_evaluation_sets():
    table = pd.DataFrame({"shift": 100 * X[:, 4], "unused": "text"})
    y, model = labels("real") + table["shift"], fo.XGBRegressor(objective=offset(), n_estimators=10)
    tables = [table, table[:300], table.assign(shift=0)]
    model.fit(
        X, y, row_data=table, eval_set=[(X, y), (X[:300], y[:300]), (X, y)], row_data_eval_set=tables, verbose=False
    )
    assert [log["offset"][-1] < 2 for log in model.evals_result().values()] == [True, True, False]
    with pytest.raises(ValueError, match="set_score_request"):
        cross_val_score(model, X, y, params={"row_data": table}, cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=True):
        routed = sklearn.clone(model).set_fit_request(row_data=True).set_score_request(row_data=True)
        search = GridSearchCV(routed, {"objective__power": [2, 2.5]}, cv=2).fit(X, y, row_data=table)
        assert abs(search.predict(X) - labels("real")).mean() < 1 and 0.3 < search.best_score_ < 0.8
        assert (
            cross_val_score(routed, X, y, params={"row_data": table}, scoring=offset().metric().scorer(), cv=2).min()
            > -2
        )
    with pytest.raises(ValueError, match="'shift' is missing"):
        model.fit(X, y, row_data=table, eval_set=[(X[:300], y[:300])])


@pytest.mark.parametrize(
    "model, kind, message",
    [
        (fo.XGBClassifier(objective=fo.Huber()), "binary", "no probabilities"),
        (fo.XGBClassifier(objective=fo.Focal()), "classes", "Only binary classification"),
        (fo.XGBClassifier(objective=fo.Focal(), scale_pos_weight=2), "binary", "scale_pos_weight"),
        (fo.XGBRegressor(objective=fo.Softmax()), "classes", "use fastobj.XGBClassifier"),
    ],
)
def test_refusals_leave_the_estimator_as_it_was(model, kind, message):
    before = model.get_params()
    with pytest.raises(ValueError, match=message):
        model.fit(X, labels(kind))
    assert model.get_params() == before
    with pytest.raises(ValueError, match="Invalid parameter"):
        model.set_params(objective__gama=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name, loss",
    [
        ("XGBRegressor", fo.SquaredError()),
        ("XGBRegressor", fo.Tweedie()),
        ("XGBClassifier", fo.Softmax()),
        ("XGBClassifier", fo.Focal()),
    ],
)
def test_passes_the_estimator_checks_that_xgboost_passes(name, loss):
    def failures(estimator):
        results = check_estimator(estimator, on_fail=None, on_skip=None)
        assert len(results) > 30
        return {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}

    options = {"n_estimators": 10, "n_jobs": 1}
    theirs, ours = failures(getattr(xgb, name)(**options)), failures(getattr(fo, name)(objective=loss, **options))
    if loss == fo.Tweedie():  # weights and repeated rows differ in the last bit, for the built-in too
        built_in = failures(xgb.XGBRegressor(objective="reg:tweedie", **options))
        theirs |= {check: error for check, error in built_in.items() if "weight_equivalence" in check}
    assert {check: error for check, error in ours.items() if check not in theirs} == {}


def test_labels_are_not_copied_each_round(monkeypatch):
    for getter in ("get_label", "get_weight", "get_float_info"):
        monkeypatch.delattr(xgb.DMatrix, getter)
    y, model = labels("real"), fo.XGBRegressor(objective=fo.Huber(), n_estimators=3)
    model.fit(X, y, sample_weight=WEIGHTS, eval_set=[(X, y)], verbose=False)
    assert len(model.evals_result()["validation_0"]["Huber"]) == 3
