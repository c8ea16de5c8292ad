"""The threshold or cuts that a model keeps, and early stopping on a metric that starts flat."""

import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from sklearn import metrics as sk

import fastobj as fo
from fastobj.metrics import F1, MCC, Accuracy, LogLoss, QuadraticKappa
from tests.helpers.problems import X, labels

TRAIN, VALID = slice(0, 1400), slice(1400, None)
RARE, GRADES = 1 * (labels("real") > 12), np.digitize(labels("real"), [8, 9.5, 10, 12])
QUIET = {"verbose": -1, "n_jobs": 1}
BEST_F1, BEST_KAPPA = F1(threshold="best"), QuadraticKappa(cuts="best")


def kappa(y, grades):
    return sk.cohen_kappa_score(y, grades, weights="quadratic")


def by_xgboost(objective, metric, y, patience):
    model = fo.XGBClassifier(objective=objective, eval_metric=metric, n_estimators=40, early_stopping_rounds=patience)
    model.fit(X[TRAIN], y[TRAIN], eval_set=[(X[TRAIN], y[TRAIN]), (X[VALID], y[VALID])], verbose=False)
    return model, model.evals_result()["validation_1"][metric.name]


def by_lightgbm(objective, metric, y, patience):
    objective = None if isinstance(objective, str) else objective
    model = fo.lightgbm.LGBMClassifier(objective=objective, n_estimators=40, metric="None", **QUIET)
    callbacks = [lgb.early_stopping(patience, verbose=False)] if patience else []
    model.fit(X[TRAIN], y[TRAIN], eval_set=[(X[VALID], y[VALID])], eval_metric=metric, callbacks=callbacks)
    return model, model.evals_result_["valid_0"][metric.name]


CASES = {
    "built-in": ("binary:logistic", BEST_F1, RARE, sk.f1_score),
    "logistic": (fo.Logistic(), MCC(threshold="best"), RARE, sk.matthews_corrcoef),
    "focal": (fo.Focal(alpha=0.8), Accuracy(threshold="best"), RARE, sk.accuracy_score),
    "softmax of two": (fo.Softmax(), BEST_F1, RARE, lambda y, called: sk.f1_score(y, called, average="macro")),
    "built-in softmax": ("multi:softprob", BEST_KAPPA, GRADES, kappa),
    "softmax": (fo.Softmax(), BEST_KAPPA, GRADES, kappa),
    "ordinal": (fo.Ordinal(), BEST_KAPPA, GRADES, kappa),
}


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("patience", [4, None])
@pytest.mark.parametrize("fit", [by_xgboost, by_lightgbm])
@pytest.mark.parametrize("case", CASES)
def test_predict_has_the_score_of_the_best_round_and_survives_saving(case, fit, patience, tmp_path):
    objective, metric, y, reference = CASES[case]
    model, log = fit(objective, metric, y, patience)
    called, decision, path = model.predict(X[VALID]), fo.decision_of(model), tmp_path / "model.json"
    assert reference(y[VALID], called) == pytest.approx(max(log) if patience else log[-1], abs=1e-6)
    assert_array_equal(called, decision.decide(model.predict_proba(X[VALID])))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X[VALID]), called)
    if fit is by_lightgbm:
        model.booster_.save_model(path)
        assert fo.decision_of(lgb.Booster(model_file=path)) == fo.decision_of(model.booster_)
        return
    model.save_model(path)
    loaded = fo.XGBClassifier()
    loaded.load_model(path)
    assert_array_equal(loaded.predict(X[VALID]), called)


def test_each_label_keeps_its_threshold():
    y = np.column_stack([RARE, X[:, 3] + X[:, 0] > 1])
    model, log = by_xgboost(fo.Logistic(), BEST_F1, y, 4)
    assert len(fo.decision_of(model).threshold) == 2
    assert sk.f1_score(y[VALID], model.predict(X[VALID]), average="macro") == pytest.approx(max(log))


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_classes_keep_their_names_in_lightgbm():
    model, log = by_lightgbm(fo.Logistic(), BEST_F1, np.array(["no", "yes"])[RARE], 4)
    assert sk.f1_score(RARE[VALID], model.predict(X[VALID]) == "yes") == pytest.approx(max(log))


WORDS = np.array(["none", "low", "medium", "high", "extreme"])


@pytest.mark.parametrize(
    "y",
    [
        WORDS[GRADES],
        WORDS[GRADES].tolist(),
        pd.Series(WORDS[GRADES], dtype="category"),
        pd.Series(pd.Categorical(WORDS[GRADES], WORDS, ordered=True)),
        pd.Categorical(GRADES, [4, 0, 1, 2, 3], ordered=True),
    ],
)
@pytest.mark.parametrize(
    "objective, metric",
    [
        (fo.Ordinal(), None),
        (None, BEST_KAPPA),
        (fo.Softmax(), [fo.Softmax().metric(BEST_KAPPA)]),
        (fo.Softmax(), fo.Softmax().metric(BEST_KAPPA, Accuracy())),
    ],
)
def test_grades_are_never_put_in_the_order_of_the_alphabet(y, objective, metric):
    with pytest.raises(ValueError, match="needs the order of the grades.*as numbers"):
        fo.lightgbm.LGBMClassifier(objective=objective, **QUIET).fit(X, y, eval_metric=metric)


def test_grades_whose_order_is_known_keep_their_names():
    def predicted(y):
        return fo.lightgbm.LGBMClassifier(objective=fo.Ordinal(), n_estimators=5, **QUIET).fit(X, y).predict(X)

    letters = np.array([*"ABCDE"])
    assert_array_equal(predicted(pd.Categorical(letters[GRADES], ordered=True)), letters[predicted(GRADES)])
    assert_array_equal(predicted(10 * GRADES + 10), 10 * predicted(GRADES) + 10)


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("fit", [by_xgboost, by_lightgbm])
@pytest.mark.parametrize("case", ["ordinal", "softmax", "logistic"])
def test_a_boosters_decision_takes_what_the_booster_predicts(case, fit):
    objective, metric, y, _ = CASES[case]
    model, log = fit(objective, metric, y, None)
    booster, data = (model.get_booster(), xgb.DMatrix(X[VALID])) if fit is by_xgboost else (model.booster_, X[VALID])
    decision, predictions = fo.decision_of(booster), booster.predict(data)
    assert_array_equal(decision.decide(predictions), model.predict(X[VALID]))
    assert decision(y[VALID], predictions) == pytest.approx(log[-1], abs=1e-6)


def test_the_decision_of_an_ordinal_booster_refuses_chances():
    model, _ = by_xgboost(fo.Ordinal(), BEST_KAPPA, GRADES, None)
    with pytest.raises(ValueError, match="Ordinal"):
        fo.decision_of(model.get_booster()).decide(model.predict_proba(X))
    with pytest.raises(ValueError, match="makes no classes"):
        fo.Logistic().metric(LogLoss()).decide([0.5])


def test_a_regressor_still_predicts_amounts_and_has_cuts_for_them():
    model = fo.XGBRegressor(eval_metric=BEST_KAPPA, n_estimators=5)
    scores = model.fit(X[TRAIN], 3 + GRADES[TRAIN], eval_set=[(X[VALID], 3 + GRADES[VALID])], verbose=0).predict(
        X[VALID]
    )
    assert len(np.unique(scores)) > 50 and fo.decision_of(model) == BEST_KAPPA.fit(3 + GRADES[VALID], scores)


def test_a_decision_does_not_outlast_its_model():
    model, _ = by_xgboost(fo.Logistic(), BEST_F1, RARE, None)
    dtrain, booster = xgb.DMatrix(X, RARE), model.get_booster()
    assert fo.decision_of(xgb.train({}, dtrain, 1, xgb_model=booster)) is None
    assert fo.decision_of(fo.train({}, dtrain, 1, xgb_model=booster)) is None
    with pytest.warns(UserWarning, match="no evaluation set"):
        model.fit(X, RARE)
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
    folds = fo.cv({}, dtrain, 2, obj=fo.Logistic(), custom_metric=BEST_F1, return_models=True)[1]
    assert fo.decision_of(folds[0].model) is None


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("objective", ["binary", fo.Logistic()], ids=repr)
def test_a_decision_lapses_when_lightgbm_alone_adds_rounds(objective):
    booster = by_lightgbm(objective, BEST_F1, RARE, None)[0].booster_
    params = (
        lgb.Booster(model_str=booster.model_to_string()).params | QUIET | {"objective": "binary", "num_iterations": 2}
    )
    assert fo.decision_of(lgb.train(params, lgb.Dataset(X, RARE), init_model=booster)) is None


@pytest.mark.filterwarnings("ignore:.*no evaluation set with several classes")
@pytest.mark.parametrize("case", ["logistic", "built-in", "ordinal"])
def test_an_evaluation_set_of_one_class_leaves_the_likeliest(case):
    objective, metric, y, _ = CASES[case]
    model = fo.XGBClassifier(objective=objective, eval_metric=metric, n_estimators=10)
    called = model.fit(X, y, eval_set=[(X[y == 0], y[y == 0])], verbose=False).predict(X)
    assert called.any() and (called == model.predict_proba(X).argmax(axis=1)).all()


def test_a_search_with_no_evaluation_set_warns_wherever_it_stands_among_a_losss_metrics():
    model = fo.XGBClassifier(objective=fo.Logistic(), eval_metric=fo.Logistic().metric(BEST_F1, LogLoss()))
    with pytest.warns(UserWarning, match="no evaluation set"):
        model.set_params(n_estimators=2).fit(X, RARE)


def test_a_given_threshold_leaves_predict_alone():
    model, _ = by_xgboost(fo.Logistic(), F1(threshold=0.2), RARE, None)
    assert fo.decision_of(model) is None
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


def test_the_threshold_is_for_predictions_with_the_offset():
    rows = {"shift": 2 * X[:, 4]}
    model = fo.XGBClassifier(objective=fo.Logistic().with_offset("shift"), eval_metric=BEST_F1, n_estimators=5)
    model.fit(X, RARE, row_data=rows, eval_set=[(X, RARE)], row_data_eval_set=[rows], verbose=False)
    logged = model.evals_result()["validation_0"]["F1@best"][-1]
    assert sk.f1_score(RARE, model.predict(X, row_data=rows)) == pytest.approx(logged)


def xgboosts_log(train, patience, metric, **options):
    log, sets = {}, [(xgb.DMatrix(X[VALID], RARE[VALID]), "v")]
    params = {"eta": 0.02, "max_depth": 3, "objective": "binary:logistic"}
    options |= {"evals": sets, "early_stopping_rounds": patience, "evals_result": log, "verbose_eval": False}
    model = train(params, xgb.DMatrix(X[TRAIN], RARE[TRAIN]), 150, custom_metric=metric, **options)
    return log["v"][metric.name], model.best_iteration


def xgboosts_cv_log(patience, metric):
    options = {"obj": fo.Logistic(), "custom_metric": metric}
    call = {"params": {"eta": 0.02, "max_depth": 3}, "dtrain": xgb.DMatrix(X, RARE), "nfold": 2, **options}
    best = len(fo.cv(num_boost_round=150, early_stopping_rounds=patience, **call)) - 1
    return fo.cv(num_boost_round=min(best + patience + 1, 150), **call)[f"test-{metric.name}-mean"].tolist(), best


def lightgbms_log(train, patience, metric, objective):
    log, params = {}, QUIET | {"objective": objective, "learning_rate": 0.02, "num_leaves": 8, "metric": "None"}
    callbacks = [lgb.early_stopping(patience, verbose=False), lgb.record_evaluation(log)]
    sets = [lgb.Dataset(X[rows], RARE[rows]) for rows in (TRAIN, VALID)]
    model = train(params, sets[0], 150, sets[1:], feval=metric, callbacks=callbacks)
    return log["valid_0"][metric.name], model.best_iteration - 1


ROUTES = {
    "train": lambda *call: xgboosts_log(fo.train, *call, obj=fo.Logistic()),
    "train with a built-in": lambda *call: xgboosts_log(fo.train, *call),
    "xgb.train": lambda *call: xgboosts_log(xgb.train, *call, obj=fo.Logistic()),
    "xgb.train with a built-in": lambda *call: xgboosts_log(xgb.train, *call),
    "cv": xgboosts_cv_log,
    "lightgbm": lambda *call: lightgbms_log(fo.lightgbm.train, *call, fo.Logistic()),
    "lightgbm with a built-in": lambda *call: lightgbms_log(fo.lightgbm.train, *call, "binary"),
    "lgb.train": lambda *call: lightgbms_log(lgb.train, *call, fo.Logistic()),
    "lgb.train with a built-in": lambda *call: lightgbms_log(lgb.train, *call, "binary"),
}


@pytest.mark.parametrize("patience", [1, 5])
@pytest.mark.parametrize("route", ROUTES)
def test_patience_starts_when_the_metric_first_changes(route, patience):
    log, best = ROUTES[route](patience, F1())
    assert not any(log[:10]) and log[best] == max(log) > 0
    assert len(log) == best + patience + 1


@pytest.mark.parametrize("route", ROUTES)
def test_a_metric_that_gets_worse_at_once_gains_no_patience(route):
    rising = fo.make_metric(lambda y, p: LogLoss()(y, p), maximize=True, name="worse")
    log, best = ROUTES[route](3, rising)
    assert (len(log), best) == (4, 0)


def test_a_metric_that_never_changes_keeps_every_round():
    log, best = ROUTES["train"](3, F1(threshold=1))
    assert (len(log), best) == (150, 149)
