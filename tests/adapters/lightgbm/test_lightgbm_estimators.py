import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import fastobj as fo
from fastobj import metrics as m
from fastobj.lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from tests.adapters.lightgbm.test_lightgbm import PARAMS, dataset
from tests.adapters.xgboost.test_estimators import offset, predictions
from tests.helpers.problems import WEIGHTS, X, labels

pytestmark = [pytest.mark.any_xgboost, pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")]

SMALL = {"n_estimators": 10, "num_leaves": 8, "verbose": -1, "n_jobs": 1}
NAMES = np.array(["low", "middle", "top"])
QID = np.arange(len(X)) // 20


@pytest.mark.parametrize(
    "cls, loss, kind",
    [
        (LGBMRegressor, fo.Poisson(), "count"),
        (LGBMRegressor, fo.Quantile(alpha=0.8), "real"),
        (LGBMClassifier, fo.Focal(), "binary"),
        (LGBMClassifier, fo.Softmax(), "classes"),
        (LGBMClassifier, fo.SoftmaxFocal(), "binary"),
    ],
)
def test_predicts_what_train_does_however_it_is_stored(cls, loss, kind):
    model = cls(objective=loss, **SMALL).fit(X, labels(kind), WEIGHTS)
    expected = fo.lightgbm.train(PARAMS, dataset(kind), 10, obj=loss).predict(X)
    assert model.get_params() == cls(objective=loss, **SMALL).get_params() and model.objective_ == loss
    twins = [model, sklearn.clone(model).fit(X, labels(kind), WEIGHTS), pickle.loads(pickle.dumps(model))]
    twins.append(pickle.loads(pickle.dumps(model)).set_params(objective=fo.Gamma()))
    for found in map(predictions, twins):
        assert_allclose(found[:, 1] if found.ndim > expected.ndim else found, expected, rtol=1e-6)
    assert_array_equal(lgb.Booster(model_str=model.booster_.model_to_string()).predict(X), expected)


def test_calibration_mends_a_focal_loss():
    y, model = NAMES[labels("binary").astype(int)], LGBMClassifier(objective=fo.Focal(gamma=4), **SMALL)
    calibrated = CalibratedClassifierCV(model, cv=3).fit(X[:1400], y[:1400])
    plain, mended = (
        log_loss(y[1400:], one.predict_proba(X[1400:])) for one in (model.fit(X[:1400], y[:1400]), calibrated)
    )
    assert mended < 0.85 * plain and set(calibrated.predict(X)) == {"low", "middle"}


@pytest.mark.parametrize("classes", [NAMES, np.arange(3), np.arange(1, 4)], ids=["text", "from 0", "from 1"])
@pytest.mark.parametrize(
    "as_pairs",
    [True, pytest.param(False, marks=pytest.mark.skipif(lgb.__version__[:4] == "4.6.", reason="new in 4.7"))],
)
def test_early_stopping_with_named_classes_and_mixed_metrics(classes, as_pairs):
    lowest = fo.make_metric(lambda y, p: p.min(), maximize=False, name="lowest")
    y, model = classes[labels("classes").astype(int)], LGBMClassifier(objective=fo.Softmax(), **SMALL)
    sets = {"eval_set": [(X[1400:], y[1400:])]} if as_pairs else {"eval_X": X[1400:], "eval_y": y[1400:]}
    stopping = [lgb.early_stopping(5, first_metric_only=True, verbose=False)]
    model.set_params(n_estimators=900).fit(
        X[:1400], y[:1400], eval_metric=["logloss", lowest, m.QuadraticKappa()], callbacks=stopping, **sets
    )
    log, best = model.evals_result_["valid_0"], model.best_iteration_ - 1
    assert list(log) == ["multi_logloss", "lowest", "QuadraticKappa"] and best == np.argmin(log["multi_logloss"]) > 5
    assert log["multi_logloss"][best] == pytest.approx(log_loss(y[1400:], model.predict_proba(X[1400:])), rel=1e-5)
    assert log["QuadraticKappa"][best] == pytest.approx(m.QuadraticKappa().scorer()(model, X[1400:], y[1400:]))


def test_the_loss_is_the_default_metric_and_sets_that_share_labels_stay_apart():
    y, loss = labels("real"), fo.Quantile(alpha=0.9, fit_shift=False)
    model = LGBMRegressor(objective=loss, **SMALL)
    model.fit(X, y, eval_set=[(X, y), (X.copy(), y), (-X, y)], eval_sample_weight=[None, WEIGHTS, None])
    expected = [loss.value(y, model.predict(x), w) for x, w in [(X, None), (X, WEIGHTS), (-X, None)]]
    found = [{name: values[-1] for name, values in log.items()} for log in model.evals_result_.values()]
    assert found == [{"Quantile": pytest.approx(value, rel=1e-5)} for value in expected]


def test_a_search_changes_the_loss_and_scores_margins():
    scoring = {"log": m.LogLoss().scorer(), "margin": fo.Logistic().metric().scorer(), "theirs": "neg_log_loss"}
    model, y = LGBMClassifier(objective=fo.Focal(), **SMALL), NAMES[labels("binary").astype(int)]
    search = GridSearchCV(model, {"objective__gamma": [5, 0]}, scoring=scoring, refit="log", cv=2).fit(X, y)
    assert search.best_estimator_.objective == fo.Focal(gamma=0)
    for name in ("log", "margin"):
        assert_allclose(search.cv_results_[f"mean_test_{name}"], search.cv_results_["mean_test_theirs"], rtol=1e-5)
    with pytest.raises(ValueError, match="the label top in row 1 is not among the classes"):
        scoring["log"](search, X[:2], ["low", "top"])


def test_row_data_reaches_fits_folds_and_evaluation_sets():
    table = pd.DataFrame({"shift": 100 * X[:, 4], "unused": "text"})
    y, model = labels("real") + table["shift"], LGBMRegressor(objective=offset(), **SMALL)
    sets, tables = [(X, y), (X[:300], y[:300]), (X[:300], y[:300])], [table, table[:300], table[300:600]]
    model.fit(X, y, row_data=table, eval_set=sets, eval_names=["all", "some"], row_data_eval_set=tables)
    assert [log["offset"][-1] < 2 for log in model.evals_result_.values()] == [True, True, False]
    with sklearn.config_context(enable_metadata_routing=True):
        routed, scorer = sklearn.clone(model).set_fit_request(row_data=True), offset().metric().scorer()
        assert cross_val_score(routed, X, y, params={"row_data": table}, scoring=scorer, cv=2).min() > -2
    with pytest.raises(ValueError, match="'shift' is missing"):
        model.fit(X, y, row_data=table, eval_set=sets)
    with pytest.raises(ValueError, match="has 1 entries, but eval_set has 3"):
        model.fit(X, y, row_data=table, eval_set=sets, row_data_eval_set=[table])


def test_a_distribution_predicts_its_mean_with_the_held_out_spread():
    y, loss = labels("positive"), fo.distributions.LogNormal()
    model = LGBMRegressor(objective=loss, early_stopping_round=10, **SMALL | {"n_estimators": 500})
    model.fit(X[:1000], y[:1000], eval_set=(X[1000:], y[1000:]))
    forecast = model.predict_distribution(X[1000:])
    assert_allclose(model.predict(X[1000:]), forecast.mean(), rtol=1e-5)
    assert abs(loss.grad_hess(y[1000:], model.predict(X[1000:], raw_score=True))[0][:, 1].mean()) < 1e-3
    assert -m.CRPS().scorer()(model, X[1000:], y[1000:]) == pytest.approx(m.CRPS()(y[1000:], forecast))
    with pytest.raises(ValueError, match="needs a model that was fitted with one of"):
        LGBMRegressor(**SMALL).fit(X, y).predict_distribution(X)


def test_the_ranker():
    y, loss, sizes = labels("classes"), fo.LambdaRank(), np.bincount(QID)
    sets = {"eval_set": [(X[:400], y[:400])], "eval_group": [sizes[:20]]}
    model = LGBMRanker(objective=loss, **SMALL).fit(X, y, group=sizes, eval_at=[3], eval_metric=m.MRR(), **sets)
    assert_array_equal(
        model.predict(X), fo.lightgbm.train(PARAMS, lgb.Dataset(X, y, group=sizes), 10, obj=loss).predict(X)
    )
    expected = [metric(y[:400], model.predict(X[:400]), None, {"qid": QID[:400]}) for metric in (m.NDCG(k=3), m.MRR())]
    assert dict(model.best_score_["valid_0"]) == pytest.approx(dict(zip(["ndcg@3", "MRR"], expected, strict=True)))


@pytest.mark.parametrize("objective", [None, "poisson", lambda y_true, y_pred: (y_pred - y_true, np.ones_like(y_true))])
@pytest.mark.parametrize("eval_metric", [None, m.MSE()])
def test_other_objectives_pass_through(objective, eval_metric):
    y = labels("count")
    ours = LGBMRegressor(objective=fo.Huber(), **SMALL).fit(X, y).set_params(objective=objective)
    ours.fit(X, y, eval_set=[(X, y)], eval_metric=eval_metric)
    theirs = lgb.LGBMRegressor(objective=objective, **SMALL).fit(X, y, eval_set=[(X, y)])
    assert_array_equal(ours.predict(X), theirs.predict(X))
    log = dict(ours.best_score_["training"])
    if eval_metric:
        assert log.pop("MSE") == pytest.approx(eval_metric(y, ours.predict(X)))
    assert log == theirs.best_score_["training"] and ours.objective_ == theirs.objective_


def test_continuing_and_class_weights_act_as_with_a_built_in():
    def twice(cls, **params):
        model = cls(class_weight={0: 1, 1: 3}, **SMALL, **params)
        return model.fit(X, labels("binary"), init_model=sklearn.clone(model).fit(X, labels("binary")))

    assert_allclose(
        predictions(twice(LGBMClassifier, objective=fo.Logistic())), predictions(twice(lgb.LGBMClassifier)), atol=1e-4
    )


@pytest.mark.parametrize(
    "model, kind, message",
    [
        (LGBMClassifier(objective=fo.Huber()), "binary", "no probabilities"),
        (LGBMClassifier(objective=fo.Focal()), "classes", "Only binary classification"),
        (LGBMClassifier(objective=fo.Focal(), is_unbalance=True), "binary", "is_unbalance"),
        (LGBMRegressor(objective=fo.Softmax()), "classes", "use fastobj.lightgbm.LGBMClassifier"),
        (LGBMRegressor(objective=fo.Huber), "real", r"Huber\(\), not Huber"),
        (LGBMRegressor(objective=fo.Gamma(), **SMALL), "count", "the label 0.0 in row"),
    ],
)
def test_refusals_leave_the_estimator_as_it_was(model, kind, message):
    before = model.get_params()
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, labels(kind))
    assert model.get_params() == before
    pickle.dumps(model)


def in_one_query(ranker):
    """scikit-learn's checks give no `group`, without which either ranker refuses to fit."""

    def fit(self, X, y, sample_weight=None):
        return ranker.fit(self, X, y, sample_weight, group=[X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))])

    name = f"OneQueryOf_{ranker.__module__.partition('.')[0]}"
    globals()[name] = type(name, (ranker,), {"fit": fit, "__module__": __name__})  # where pickle will look
    return globals()[name]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name, loss",
    [
        ("LGBMRegressor", fo.SquaredError()),
        ("LGBMRegressor", fo.Tweedie()),
        ("LGBMClassifier", fo.Softmax()),
        ("LGBMClassifier", fo.Focal()),
        ("LGBMRanker", fo.LambdaRank()),
    ],
)
def test_passes_the_estimator_checks_that_lightgbm_passes(name, loss):
    def failures(cls, **params):
        cls = in_one_query(cls) if name == "LGBMRanker" else cls
        results = check_estimator(cls(n_estimators=30, verbose=-1, n_jobs=1, **params), on_fail=None, on_skip=None)
        assert sum(result["status"] == "passed" for result in results) > 25
        return {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}

    theirs, ours = failures(getattr(lgb, name)), failures(getattr(fo.lightgbm, name), objective=loss)
    assert {check: error for check, error in ours.items() if check not in theirs} == {}
