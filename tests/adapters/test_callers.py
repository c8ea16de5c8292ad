"""Who may call a loss or a metric: each gets the right result, and nothing stays patched or alive."""

import functools
import gc
import inspect
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score

import fastobj as fo
from fastobj import metrics as m
from fastobj._training.training import Training
from tests.adapters.xgboost.test_drop_in import assert_same_log, matrix_for, stopped
from tests.helpers.problems import WEIGHTS, X, base_score, dmatrix, labels, margins, run_python

QUIET = {"verbose": -1, "n_jobs": 1}


class Each(xgb.callback.TrainingCallback):
    """Calls a function with the model, before or after each round."""

    def __init__(self, action, hook="after_iteration"):
        setattr(self, hook, lambda model, epoch, evals_log: action(model, epoch) and False)


@pytest.mark.parametrize("run", [xgb.train, xgb.cv])
def test_the_caller_is_found_in_this_xgboost(run):
    starts = []

    def note_start(model, epoch):
        starts.extend(map(base_score, [model] if run is xgb.train else [fold.bst for fold in model.cvfolds]))

    run({}, xgb.DMatrix(X, np.full(len(X), 7) + 1e-4 * X[:, 0]), 1, obj=fo.SquaredError(), callbacks=[Each(note_start)])
    assert starts and np.allclose(starts, 7)


def test_two_threads_train_with_one_loss():
    loss, dtrain, barrier = fo.Gamma(), dmatrix("positive"), threading.Barrier(2, timeout=60)
    jobs = [(m.R2(), {"max_depth": 2}), (m.MAE(), {"max_depth": 3, "base_score": 1, "objective": "reg:gamma"})]

    def run(train, metric, params, callbacks):
        log, options = {}, {"evals": [(dtrain, "t")], "verbose_eval": False, "callbacks": callbacks}
        return train(params, dtrain, 10, obj=loss, custom_metric=metric, evals_result=log, **options), log

    expected = [run(fo.train, *job, []) for job in jobs]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda job: run(xgb.train, *job, [Each(lambda *_: barrier.wait())]), jobs))
    for (model, log), (ours, our_log) in zip(found, expected, strict=True):
        assert_allclose(margins(model), margins(ours), atol=1e-5)
        assert_same_log(log, our_log)


@pytest.mark.parametrize("outer", [xgb.train, fo.train])
@pytest.mark.parametrize("place", ["before_iteration", "after_iteration", "metric"])
def test_trainings_nest(outer, place):
    loss, dtrain, inner = fo.Huber(), dmatrix("real"), []

    def train_inside(*_):
        inner.append(xgb.train({"max_depth": 1}, dtrain, 2, obj=loss))
        return "constant", 0.0

    nesting = {"custom_metric": train_inside} if place == "metric" else {"callbacks": [Each(train_inside, place)]}
    model = outer({}, dtrain, 3, evals=[(dtrain, "t")], verbose_eval=False, obj=loss, **nesting)
    assert_array_equal(margins(model), margins(fo.train({}, dtrain, 3, obj=loss)))
    expected = margins(fo.train({"max_depth": 1}, dtrain, 2, obj=loss))
    assert_array_equal([margins(one) for one in inner], [expected] * 3)


@pytest.mark.parametrize("run", [xgb.train, xgb.cv])
@pytest.mark.parametrize("place", ["before_iteration", "after_iteration", "gradients", "metric"])
def test_an_interrupted_training_leaves_plain_objects(run, place, monkeypatch):
    kept, stopping, dtrain = [], xgb.callback.EarlyStopping(rounds=9), dmatrix("count")

    def interrupt(*_):
        if len(kept) > 2:
            raise KeyboardInterrupt
        return 0.0

    callbacks = [Each(lambda model, _: kept.append(model), "before_iteration"), stopping]
    callbacks += [Each(interrupt, place)] * place.endswith("iteration")
    if place == "gradients":
        compute = Training.gradients
        monkeypatch.setattr(Training, "gradients", lambda *call: interrupt() or compute(*call))
    metric = fo.make_metric(lambda y, p, sample_weight: interrupt() if place == "metric" else 0.0, maximize=True)
    evals = {"evals": [(dtrain, "t")], "verbose_eval": False} if run is xgb.train else {}
    with pytest.raises(KeyboardInterrupt):
        run({}, dtrain, 9, obj=fo.Poisson(), custom_metric=metric, callbacks=callbacks, **evals)
    boosters = [kept[0]] if run is xgb.train else [fold.bst for fold in kept[0].cvfolds]
    assert {type(booster) for booster in boosters} == {xgb.Booster} and stopping.maximize is None
    assert all(vars(booster).keys() == vars(xgb.Booster()).keys() for booster in boosters)
    assert boosters[0].num_boosted_rounds() in (2, 3)
    assert b"fastobj" not in pickle.dumps(boosters[0]).replace(b"fastobj_loss", b"")  # which is only an attribute


@pytest.mark.parametrize("run", [xgb.train, xgb.cv])
@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_kept_alive_even_without_the_collector(run, fails):
    loss, metric, seen = fo.Poisson().with_offset("shift"), m.R2(), []

    def note(model, epoch):
        folds = getattr(model, "cvfolds", None)
        seen.extend(map(weakref.ref, [model] if folds is None else [x for f in folds for x in (f.bst, f.dtrain)]))
        if fails and epoch:
            raise KeyboardInterrupt

    def train():
        dtrain, callback = matrix_for(loss), Each(note)
        seen.extend(map(weakref.ref, (dtrain, callback)))
        options = {"evals": [(dtrain, "t")], "verbose_eval": False} if run is xgb.train else {"as_pandas": False}
        try:
            run({}, dtrain, 3, obj=loss, custom_metric=metric, callbacks=[callback], early_stopping_rounds=5, **options)
        except KeyboardInterrupt:
            assert fails

    train()  # compiling leaves cycles, through tracebacks, that hold its callers
    gc.collect()
    gc.disable()
    try:
        train()
        assert len(seen) > 4 and [reference() for reference in seen if reference() is not None] == []
    finally:
        gc.enable()


def test_no_class_or_function_of_xgboosts_is_changed():
    def state():
        owners = (xgb, xgb.training, xgb.Booster, xgb.DMatrix, xgb.callback.CallbackContainer)
        return [dict(vars(owner)) for owner in (*owners, xgb.callback.EarlyStopping)]

    stopped(xgb.train, fo.Huber())
    before, during = state(), []
    stopped(xgb.train, fo.Huber(), callbacks=[Each(lambda *_: during.append(state()))])
    assert during[-1] == before == state()


@pytest.mark.parametrize("wrap", [lambda loss: lambda *call: loss(*call), functools.partial], ids=["lambda", "partial"])
@pytest.mark.parametrize("train", [xgb.train, fo.train])
def test_in_a_wrapper_or_a_loop_a_loss_is_a_plain_function(wrap, train):
    loss, dtrain = fo.Poisson(), dmatrix("count")
    by_hand, looped = xgb.Booster({}, [dtrain]), xgb.Booster({}, [dtrain])
    for index in range(3):
        grad, hess = loss.grad_hess(
            labels("count"), by_hand.predict(dtrain, output_margin=True, training=True), WEIGHTS
        )
        by_hand.boost(dtrain, index, grad=grad, hess=hess)
        looped.update(dtrain, index, fobj=loss)
    for model in (looped, train({}, dtrain, 3, obj=wrap(loss))):
        assert type(model) is xgb.Booster and base_score(model) == 0.5
        assert_array_equal(margins(model), margins(by_hand))


def test_a_loop_inside_a_callback_is_plain_too():
    loss, dtrain = fo.Huber(), dmatrix("real")
    looped = xgb.Booster({}, [dtrain])
    xgb.train({}, dtrain, 2, obj=loss, callbacks=[Each(lambda _, epoch: looped.update(dtrain, epoch, loss))])
    assert base_score(looped) == 0.5 and looped.num_boosted_rounds() == 2


@pytest.mark.parametrize(
    "n_threads, nthread, expected", [(None, 2, 2), (None, 1, 1), (1, 2, 1), (2, 1, 2), (None, None, 2)]
)
def test_kernels_run_on_xgboosts_threads(n_threads, nthread, expected, two_threads, launches):
    features = np.random.default_rng(0).normal(size=(200_000, 1))
    dtrain, loss = xgb.DMatrix(features, features[:, 0] > 0), fo.Logistic(n_threads=n_threads)
    xgb.train({"nthread": nthread}, dtrain, 2, obj=loss, evals=[(dtrain, "t")], verbose_eval=False)
    assert max(launches, key=lambda launch: launch[1])[1] == expected
    assert {kind for kind, count in launches if count > 1} == ({"team"} if expected > 1 else set())


@pytest.mark.parametrize("obj", [None, lambda *call: fo.Gamma()(*call)], ids=["built-in", "wrapped"])
@pytest.mark.parametrize("metric", [m.R2(), fo.Gamma().metric(m.MAE(), m.R2())], ids=repr)
def test_beside_another_objective_a_metric_gets_the_link_once_and_has_its_direction(obj, metric):
    y, log = labels("positive"), {}
    dtrain, dvalid = xgb.DMatrix(X[:1400], y[:1400]), xgb.DMatrix(X[1400:], y[1400:])
    params, options = {"objective": "reg:gamma"}, {"obj": obj, "custom_metric": metric, "early_stopping_rounds": 3}
    model = xgb.train(params, dtrain, 99, evals=[(dvalid, "v")], evals_result=log, verbose_eval=False, **options)
    assert model.best_iteration == np.argmax(log["v"]["R2"]) > 2
    assert log["v"]["R2"][-1] == pytest.approx(m.R2()(y[1400:], model.predict(dvalid)), abs=1e-5)
    assert len(xgb.cv(params, dtrain, 99, **options)) > 3


def test_a_metric_in_the_users_own_function_gets_what_it_is_given():
    def metric(margin, dmatrix):
        return m.RMSE()(np.exp(margin), dmatrix)

    loss = fo.Gamma()
    model, log = stopped(xgb.train, loss, loss.params(matrix_for(loss)), custom_metric=metric)
    expected = m.RMSE()(labels("positive")[1400:], model.predict(xgb.DMatrix(X[1400:])), WEIGHTS[1400:])
    assert log["valid"]["RMSE"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "kind, y, params",
    [
        ("Regressor", 1000 * labels("real"), {"objective": fo.Huber(), "eval_metric": m.R2()}),
        ("Regressor", labels("real"), {"objective": fo.Quantile(alpha=0.9), "eval_metric": None}),
        ("Classifier", labels("binary"), {"objective": fo.Logistic(), "scale_pos_weight": 4, "eval_metric": m.F1()}),
        ("Classifier", labels("classes"), {"objective": fo.Softmax(), "eval_metric": accuracy_score}),
        ("Classifier", labels("binary"), {"objective": "binary:logistic", "eval_metric": m.F1()}),
    ],
    ids=["start", "no metric", "scale_pos_weight", "scikit-learn's metric", "built-in objective"],
)
def test_xgboosts_own_estimators_train_as_ours(kind, y, params):
    theirs, ours = (getattr(library, f"XGB{kind}")(early_stopping_rounds=5, **params) for library in (xgb, fo))
    theirs._estimator_type = kind.lower()  # XGBoost 2 looks for it, and scikit-learn has dropped it
    for model in (theirs, ours):
        model.fit(X[:1400], y[:1400], sample_weight=WEIGHTS[:1400], eval_set=[(X[1400:], y[1400:])], verbose=False)
    assert theirs.best_iteration == ours.best_iteration > 0
    assert_array_equal(margins(theirs.get_booster()), margins(ours.get_booster()))
    assert_array_equal(theirs.predict(X), ours.predict(X))
    assert_same_log(theirs.evals_result(), ours.evals_result())


def test_xgboosts_own_classifier_still_applies_its_sigmoid_to_a_loss_of_bare_margins():
    loss = fo.custom_loss(hessian="exact")(lambda y, margin: np.logaddexp(0, margin) - y * margin)()
    model = xgb.XGBClassifier(objective=loss, n_estimators=10).fit(X, labels("binary"))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(labels("binary").mean(), abs=0.02)


@pytest.mark.parametrize(
    "estimator, loss, kind, ours",
    [
        (xgb.XGBRegressor, fo.Gamma(), "positive", "log link.*fastobj.XGBRegressor$"),
        (xgb.XGBRFRegressor, fo.Poisson(), "count", "log link.*fastobj.XGBRegressor$"),
        (xgb.XGBRegressor, fo.Logistic(), "binary", "logit link.*fastobj.XGBRegressor or fastobj.XGBClassifier"),
        (xgb.XGBRegressor, fo.distributions.Normal(), "real", "links of its outputs.*fastobj.XGBRegressor"),
        (xgb.XGBClassifier, fo.Poisson(), "binary", "log link.*fastobj.XGBRegressor"),
        (lgb.LGBMRegressor, fo.Gamma(), "positive", "log link.*fastobj.lightgbm.LGBMRegressor$"),
        (lgb.LGBMRegressor, fo.Logistic(), "binary", "logit link.*fastobj.lightgbm.LGBMRegressor"),
    ],
    ids=repr,
)
def test_the_libraries_own_estimators_refuse_a_link_that_they_would_lose(estimator, loss, kind, ours):
    with pytest.raises(ValueError, match=ours):
        estimator(objective=loss, **QUIET if estimator is lgb.LGBMRegressor else {}).fit(X, labels(kind))


@pytest.mark.filterwarnings("error")
def test_a_call_on_arrays_is_not_refused():
    assert_array_equal(fo.Poisson()([1, 3], [0, 0])[0], [0, -2])


def datasets(kind):
    y = labels(kind)
    parts = [(rows, lgb.Dataset(X[rows], y[rows], weight=WEIGHTS[rows])) for rows in (slice(1400), slice(1400, None))]
    return [fo.attach(dataset, shift=X[rows, 4] / 4) for rows, dataset in parts]


@pytest.mark.parametrize(
    "objective, kind, metric, predict",
    [
        ("gamma", "positive", m.R2(), lambda scores: scores),
        (fo.Huber(), "real", m.R2(), lambda scores: scores),
        (fo.Gamma(), "positive", m.RMSE(), np.exp),
        (fo.Gamma(), "positive", fo.Gamma().metric(m.MAE(), m.R2()), np.exp),
        (fo.Gamma().with_offset("shift"), "positive", m.R2(), lambda scores: np.exp(scores + X[1400:, 4] / 4)),
        (fo.Softmax(), "classes", m.MultiLogLoss(), fo.Softmax().predict),
    ],
    ids=["built-in", "identity", "log", "already linked", "offset", "softmax"],
)
def test_in_lightgbms_own_train_a_metric_gets_predictions_and_has_its_direction(objective, kind, metric, predict):
    (train, valid), log = datasets(kind), {}
    params = QUIET | {"objective": objective, "metric": "None", "num_class": 3 if kind == "classes" else 1}
    callbacks = [lgb.early_stopping(5, verbose=False), lgb.record_evaluation(log)]
    model = lgb.train(params, train, 500, [train, valid], ["train", "v"], feval=metric, callbacks=callbacks)
    last, history = getattr(metric, "metrics", [metric])[-1], log["v"][metric.name]
    expected = last(labels(kind)[1400:], predict(model.predict(X[1400:])), WEIGHTS[1400:])
    assert history[model.best_iteration - 1] == pytest.approx(expected, rel=1e-4)
    best = [np.argmin(log["v"]["MAE"])] if "MAE" in log["v"] else []
    assert 5 < model.best_iteration - 1 in [(np.argmax if metric.maximize else np.argmin)(history), *best]


def test_in_lightgbms_own_cv_too():
    y, options = labels("positive"), {"stratified": False, "nfold": 2, "return_cvbooster": True}
    params, stopping = QUIET | {"objective": fo.Gamma()}, [lgb.early_stopping(5, verbose=False)]
    results = lgb.cv(params, lgb.Dataset(X, y), 500, feval=[m.R2()], callbacks=stopping, **options)
    history, scores = results["valid R2-mean"], []
    for booster in results["cvbooster"].boosters:
        rows = booster.valid_sets[0].used_indices
        scores.append(m.R2()(y[rows], np.exp(booster.predict(X[rows], num_iteration=len(history)))))
    assert len(history) > 5 and history[-1] == max(history) == pytest.approx(np.mean(scores), rel=1e-4)


@pytest.mark.parametrize("run", [lgb.train, lgb.cv])
def test_lightgbms_finished_model_does_not_keep_the_metric_alive(run):
    (train, valid), metric = datasets("binary"), m.AUC()
    options = {"valid_sets": [valid]} if run is lgb.train else {"nfold": 2, "return_cvbooster": True}
    finished = run(QUIET | {"objective": fo.Logistic()}, train, 2, feval=metric, **options)
    assert "auc_roc" in str(getattr(finished, "best_score", finished))
    reference = weakref.ref(metric)
    del metric
    gc.collect()
    assert reference() is None


def test_in_lightgbms_own_estimators_and_eval_too():
    y, train = labels("binary"), datasets("binary")[0]
    model = lgb.LGBMRegressor(objective=fo.Huber(), n_estimators=5, **QUIET)
    pair = {"eval_X": X, "eval_y": y} if "eval_X" in inspect.signature(model.fit).parameters else {"eval_set": [(X, y)]}
    (log,) = model.fit(X, y, eval_metric=m.R2(), **pair).evals_result_.values()
    assert log["R2"][-1] == pytest.approx(m.R2()(y, model.predict(X)), rel=1e-5)
    booster = lgb.train(QUIET | {"objective": "binary", "metric": "None"}, train, 5, keep_training_booster=True)
    expected = m.F1()(y[:1400], booster.predict(X[:1400]), WEIGHTS[:1400])
    assert [tuple(result)[1:4] for result in booster.eval_train(m.F1())] == [("F1", pytest.approx(expected), True)]
    assert m.F1()(booster.predict(X[:1400]), train) == ("F1", pytest.approx(expected))


def test_lightgbms_own_train_refuses_a_metric_that_it_would_get_wrong():
    train, valid = datasets("positive")
    with pytest.raises(ValueError, match="gives metrics no margins"):
        lgb.train(QUIET | {"objective": "gamma"}, train, 2, [valid], feval=fo.Gamma().metric())
    params = QUIET | {"objective": "regression", "early_stopping_round": 3}
    with pytest.raises(ValueError, match="Coverage has no direction"):
        lgb.train(params, datasets("real")[0], 2, datasets("real")[1:], feval=[m.Coverage(), m.R2()])


@pytest.mark.any_xgboost
def test_the_drop_in_call_needs_no_extra():
    code = """
        import numpy as np, xgboost as xgb, fastobj
        dtrain = xgb.DMatrix(np.arange(9.0)[:, None], np.arange(9))
        xgb.train({"eta": 0}, dtrain, 1, obj=fastobj.SquaredError(), evals=[(dtrain, "t")])
    """
    assert "t-SquaredError:3.33" in run_python(code, without=("lightgbm", "sklearn", "pandas"))


def test_the_drop_in_call_imports_no_estimators():
    """XGBoost 3.5 leaves them for later, as scikit-learn takes longer to import than a small job to train."""
    code = """
        import numpy as np, xgboost as xgb
        dtrain = xgb.DMatrix(np.arange(9.0)[:, None], np.arange(9))
        options = {"evals": [(dtrain, "t")], "verbose_eval": False}
        xgb.train({}, dtrain, 1, **options)
        before = set(sys.modules)
        import fastobj
        for loss in (fastobj.SquaredError(), None):
            xgb.train({}, dtrain, 1, obj=loss, custom_metric=fastobj.metrics.MAE(), **options)
        print([name for name in ("xgboost.sklearn", "sklearn", "lightgbm") if name in sys.modules.keys() - before])
    """
    assert run_python(code) == "[]\n"


@pytest.mark.any_xgboost
def test_a_metric_in_lightgbms_own_train_needs_no_scikit_learn():
    code = """
        import lightgbm as lgb, numpy as np, fastobj
        train = lgb.Dataset(np.arange(9.0)[:, None], np.arange(9))
        model = lgb.train({"verbose": -1}, train, 1, [train], feval=fastobj.metrics.MAE())
        print(model.best_score["training"]["MAE"])
    """
    assert float(run_python(code, without=("sklearn", "pandas"))) == pytest.approx(20 / 9)
