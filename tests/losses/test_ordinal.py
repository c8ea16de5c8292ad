"""`Ordinal`'s cuts. With given ones it is in the battery."""

import json
import pickle

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from sklearn import metrics as sk
from sklearn.base import clone

import fastobj as fo
from fastobj import metrics as m
from tests.helpers import problems, references
from tests.helpers.problems import WEIGHTS, X

CUTS = [-2.5, -0.3, 0.4, 3.0]
SCORE = 1.5 * X[:, 0] + X[:, 1] * X[:, 2]
Y = np.digitize(SCORE + np.random.default_rng(3).logistic(size=len(X)), CUTS)
TRAIN, VALID = slice(0, 1400), slice(1400, None)
QUIET = {"verbose": -1, "n_jobs": 1}


def matrices(y=Y):
    return [xgb.DMatrix(X[rows], y[rows]) for rows in (TRAIN, VALID)]


def log_loss(chances, y=Y[VALID]):
    return -np.log(chances[np.arange(len(y)), y]).mean()


def test_it_learns_its_cuts_and_so_beats_the_softmax():
    random = np.random.default_rng(0)
    features = random.normal(size=(8000, 5))
    y = np.digitize(1.5 * features[:, 0] + features[:, 1] * features[:, 2] + random.logistic(size=8000), CUTS)

    def held_out(loss):
        model = fo.XGBClassifier(objective=loss, n_estimators=200, max_depth=3, learning_rate=0.1)
        return log_loss(model.fit(features[:4000], y[:4000]).predict_proba(features[4000:]), y[4000:]), model

    (learnt, model), (of_softmax, _) = held_out(fo.Ordinal()), held_out(fo.Softmax())
    assert learnt < of_softmax - 0.015 and learnt < held_out(fo.Ordinal(cuts=CUTS))[0] + 0.015
    assert len(model.get_booster().get_dump()) == 200


@pytest.mark.any_xgboost
@pytest.mark.parametrize("scale, centre", [(1, 0), (0, 0), (40, 300), (-1, 0)])
def test_without_cuts_a_call_uses_the_best(scale, centre):
    margin = (scale * SCORE + centre).astype("float32")
    fitted = fo.Ordinal().fit(Y, margin, WEIGHTS)

    def mean_loss(cuts):
        return np.average(references.ordinal(Y, margin.astype(float), cuts=np.sort(cuts)), weights=WEIGHTS)

    best = optimize.minimize(mean_loss, fitted.cuts, method="Nelder-Mead")
    assert fo.Ordinal().value(Y, margin, WEIGHTS) == pytest.approx(best.fun, rel=2e-6)
    assert_array_equal(fo.Ordinal().grad_hess(Y, margin, WEIGHTS), fitted.grad_hess(Y, margin, WEIGHTS))


@pytest.mark.any_xgboost
def test_chances_keep_their_digits_in_the_tails():
    loss, margins = fo.Ordinal(cuts=CUTS), np.array([-50, -3, 0, 0.1, 9, 50], "float32")
    expected = [np.exp(-references.ordinal(np.full(6, k), margins.astype(float), cuts=CUTS)) for k in range(5)]
    assert_allclose(loss.predict(margins), np.transpose(expected), rtol=1e-5)
    assert_array_equal(loss.predict(margins[:, None]), loss.predict(margins))
    assert_array_equal(loss.predict(0.0), loss.predict(margins)[2])
    assert loss.predict([]).shape == (0, 5)


def by_xgboost(train, **params):
    dtrain, dvalid = matrices()
    log, options = {}, {"evals": [(dvalid, "v")], "early_stopping_rounds": 5, "verbose_eval": False}
    model = train({"max_depth": 3} | params, dtrain, 200, obj=fo.Ordinal(), evals_result=log, **options)
    return model, model.predict(dvalid), log["v"]["Ordinal"]


def by_lightgbm(train):
    log, dtrain = {}, lgb.Dataset(X[TRAIN], Y[TRAIN])
    callbacks = [lgb.early_stopping(5, verbose=False), lgb.record_evaluation(log)]
    params = QUIET | {"objective": fo.Ordinal(), "learning_rate": 0.3, "num_leaves": 8}
    model = train(params, dtrain, 200, [lgb.Dataset(X[VALID], Y[VALID])], callbacks=callbacks)
    return model, model.predict(X[VALID]), log["valid_0"]["Ordinal"]


@pytest.mark.parametrize(
    "route",
    [
        lambda: by_xgboost(fo.train),
        lambda: by_xgboost(xgb.train),
        lambda: by_xgboost(fo.train, booster="dart", rate_drop=0.02),
        lambda: by_lightgbm(fo.lightgbm.train),
        lambda: by_lightgbm(lgb.train),
    ],
    ids=["train", "xgb.train", "dart", "lightgbm", "lgb.train"],
)
def test_a_model_that_stops_early_has_the_trees_and_the_cuts_of_its_best_round(route, tmp_path):
    model, margins, log = route()
    assert np.argmin(log) < len(log) - 1
    assert log_loss(fo.loss_of(model).predict(margins)) == pytest.approx(min(log), rel=1e-5)
    assert_allclose(problems.predict_without_fastobj([model], tmp_path)[0][VALID], margins, atol=1e-6)


def test_continuing_goes_on_from_the_learnt_cuts_even_if_the_top_grade_is_gone():
    dtrain, dvalid = matrices()
    whole, first = (fo.train({}, dtrain, rounds, obj=fo.Ordinal()) for rounds in (8, 4))
    continued = fo.train({}, dtrain, 4, xgb_model=first)
    assert_allclose(continued.predict(dvalid), whole.predict(dvalid), atol=1e-5)
    assert_allclose(fo.loss_of(continued).cuts, fo.loss_of(whole).cuts, atol=1e-5)
    assert len(fo.loss_of(fo.train({}, matrices(np.minimum(Y, 3))[0], 2, xgb_model=first)).cuts) == 4
    with pytest.raises(ValueError, match="under the cumulative logit link"):
        fo.train({}, dtrain, 1, obj=fo.SquaredError(), xgb_model=first)


def test_a_checkpoint_has_the_cuts_of_its_round(tmp_path):
    dtrain, _ = matrices()
    fo.train({}, dtrain, 7, obj=fo.Ordinal(), callbacks=[xgb.callback.TrainingCheckPoint(tmp_path, interval=3)])
    (path,) = tmp_path.glob("model_3.*")
    assert fo.loss_of(xgb.Booster(model_file=path)) == fo.loss_of(fo.train({}, dtrain, 4, obj=fo.Ordinal()))


def test_given_cuts_stay_and_a_stored_loss_starts_a_new_model_afresh():
    dtrain, _ = matrices()
    assert fo.loss_of(fo.train({}, dtrain, 3, obj=fo.Ordinal(cuts=CUTS))) == fo.Ordinal(cuts=CUTS)
    learnt = fo.loss_of(fo.train({}, dtrain, 3, obj=fo.Ordinal()))
    assert (
        fo.loss_of(fo.train({}, dtrain, 3, obj=learnt))
        == learnt
        == fo.from_dict(json.loads(json.dumps(learnt.to_dict())))
    )


@pytest.mark.parametrize("eta", [0.3, 1.0])
def test_grades_that_no_row_has_get_no_chance(eta):
    sparse = np.array([1, 2, 4, 5, 6])[Y]
    (dtrain, dvalid), (dense, _) = matrices(sparse), matrices()
    model, expected = (
        fo.train({"eta": eta}, dtrain, 5, obj=fo.Ordinal(n_classes=8)),
        fo.train({"eta": eta}, dense, 5, obj=fo.Ordinal()),
    )
    chances = fo.loss_of(model).predict(model.predict(dvalid))
    assert chances[:, [0, 3, 7]].max() < 0.01
    assert log_loss(chances, sparse[VALID]) == pytest.approx(
        log_loss(fo.loss_of(expected).predict(expected.predict(dvalid))), rel=0.01
    )


def test_folds_agree_on_the_grades_though_one_lacks_the_highest():
    y = np.where(np.arange(len(Y)) == 7, 5, Y)
    history, folds = fo.cv({}, xgb.DMatrix(X, y), 4, obj=fo.Ordinal(), return_models=True)
    values = [fo.loss_of(model).value(y[rows], model.predict(xgb.DMatrix(X[rows]))) for model, rows in folds]
    assert history["test-Ordinal-mean"].iloc[-1] == pytest.approx(np.mean(values), rel=1e-5)
    assert_allclose(xgb.cv({}, xgb.DMatrix(X, y), 4, obj=fo.Ordinal()), history, rtol=1e-5)
    assert (
        fo.lightgbm.cv(QUIET, lgb.Dataset(X, y), 4, stratified=False, obj=fo.Ordinal())["valid Ordinal-mean"][-1] < 1.5
    )


def test_a_metric_of_classes_gets_the_chances_and_any_other_the_expected_grade():
    (dtrain, dvalid), log = matrices(), {}
    own = fo.make_metric(lambda y, chances: chances[:, 0].mean(), maximize=False, name="lowest")
    metrics = [
        m.MultiLogLoss(),
        m.Accuracy(),
        m.RMSE(),
        m.QuadraticKappa(cuts=[1, 2, 2.5, 3]),
        own,
        sk.mean_absolute_error,
    ]
    options = {"custom_metric": metrics, "evals": [(dvalid, "v")], "evals_result": log, "verbose_eval": False}
    model = fo.train({"eval_metric": "mlogloss"}, dtrain, 5, obj=fo.Ordinal(), **options)
    chances = fo.loss_of(model).predict(model.predict(dvalid))
    expected = chances @ np.arange(5)
    given = [chances, chances, expected, expected, chances, expected]
    values = [log_loss(chances), *(metric(Y[VALID], one) for metric, one in zip(metrics, given, strict=True))]
    assert_allclose([curve[-1] for curve in log["v"].values()], values, rtol=1e-5)


@pytest.mark.parametrize("n_grades", [2, 5])
@pytest.mark.parametrize("module, prefix, params", [(fo, "XGB", {}), (fo.lightgbm, "LGBM", QUIET)])
def test_estimators(module, prefix, params, n_grades):
    y, params = np.minimum(Y, n_grades - 1), params | {"objective": fo.Ordinal(), "n_estimators": 10}
    classifier, regressor = (getattr(module, prefix + role)(**params) for role in ("Classifier", "Regressor"))
    chances = classifier.fit(X[TRAIN], y[TRAIN]).predict_proba(X[VALID])
    margins = classifier.predict(X[VALID], **{"output_margin" if prefix == "XGB" else "raw_score": True})
    assert_array_equal(chances, fo.loss_of(classifier).predict(margins))
    assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict(X[VALID]), chances.argmax(axis=1))
    assert_allclose(regressor.fit(X[TRAIN], y[TRAIN]).predict(X[VALID]), chances @ np.arange(n_grades), atol=1e-5)
    assert clone(classifier).objective == fo.Ordinal()
    for metric in (fo.Ordinal().metric(), m.MultiLogLoss()):
        assert metric.scorer()(classifier, X[VALID], y[VALID]) == pytest.approx(-log_loss(chances, y[VALID]), rel=1e-5)


def test_a_loaded_classifier_has_its_grades_and_can_go_on(tmp_path):
    model = fo.XGBClassifier(objective=fo.Ordinal(), n_estimators=4).fit(X, Y)
    model.save_model(tmp_path / "model.json")
    loaded = fo.XGBClassifier(n_estimators=4)
    loaded.load_model(tmp_path / "model.json")
    assert_array_equal(loaded.classes_, range(5))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    longer = clone(model).set_params(n_estimators=8).fit(X, Y)
    assert_allclose(clone(loaded).fit(X, Y, xgb_model=loaded).predict_proba(X), longer.predict_proba(X), atol=1e-5)


def test_base_margin_and_an_offset_give_one_model():
    offset = (5 + X[:, 3]).astype("float32")
    with_margin, plain = xgb.DMatrix(X, Y, base_margin=offset), fo.attach(xgb.DMatrix(X, Y), shift=offset)
    first = fo.train(problems.MATCHING, with_margin, 5, obj=fo.Ordinal())
    second = fo.train(problems.MATCHING, plain, 5, obj=fo.Ordinal().with_offset("shift"))
    assert_allclose(first.predict(with_margin), second.predict(plain) + offset, atol=1e-4)
    assert_allclose(fo.loss_of(first).cuts, fo.loss_of(second).cuts, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fo.Ordinal().predict([0.5]), "loss_of"),
        (lambda: fo.Ordinal(cuts=[1, 1]), "rising numbers"),
        (lambda: fo.Ordinal(cuts=[0, 1], n_classes=4), "2 cuts make 3 grades"),
        (lambda: fo.Ordinal().value([0, 1000], [0, 1]), "label 1000.0 in row 1"),
        (lambda: fo.Ordinal().value([0, 1, 0.5], [0, 1, 2]), "label 0.5 in row 2"),
        (lambda: fo.Ordinal().value([0, 1], [0, np.nan]), "margin nan in row 1"),
        (lambda: fo.Ordinal(cuts=[0]).predict(np.zeros((3, 2))), "shapes disagree"),
        (lambda: fo.Ordinal() + fo.Huber(), "cannot be"),
        (lambda: xgb.XGBClassifier(objective=fo.Ordinal()).fit(X, Y), "cumulative logit link.*fastobj.XGBClassifier"),
        (lambda: xgb.XGBRegressor(objective=fo.Ordinal()).fit(X, Y), "fastobj.XGBRegressor"),
        (lambda: lgb.LGBMClassifier(objective=fo.Ordinal(), **QUIET).fit(X, Y), "fastobj.lightgbm.LGBMClassifier"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
