"""A round is prepared once. It still sees whatever changes, and the libraries' own loops run it too."""

import gc
import pickle

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
import fastobj.lightgbm
from fastobj._adapters import caller, connection
from fastobj._adapters.lightgbm.buffers import Margins, PairByOutput
from fastobj._training.live_rows import LiveRows
from tests.helpers.problems import OPTIONAL, WEIGHTS, X, labels, needs_starts, run_python

QUIET = {"verbose": -1, "num_leaves": 7, "force_col_wise": True}
Y = labels("real")
PRICED = fo.custom_loss(lambda y, margin, cost: cost * (margin - y) ** 2)()
LOSSES = [
    fo.SquaredError(),
    fo.Quantile(alpha=0.9),
    PRICED + fo.AbsoluteError(),
    fo.custom_loss(lambda y, margin, cost: (margin - y) ** 2 + np.mean(cost * (margin - y)) ** 2)(),
    pytest.param(fo.distributions.Normal(), marks=needs_starts),
]
CHANGES = {
    "labels": lambda data: data.set_label((Y + X[:, 3])[: len(data.get_label())]),
    "weights": lambda data: data.set_weight(WEIGHTS[: len(data.get_label())]),
    "a column": lambda data: fo.attach(data, cost=WEIGHTS[: len(data.get_label())]),
}


def in_xgboost(loss, change):
    sets = [fo.attach(xgb.DMatrix(X[:n], Y[:n]), cost=np.ones(n)) for n in (2000, 500)]

    class Changing(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            for data in sets if epoch == 2 else ():
                change(data)

    options = {"evals": [*zip(sets, "tv", strict=True)], "evals_result": {}, "verbose_eval": False}
    return xgb.train({}, sets[0], 6, obj=loss, callbacks=[Changing()], **options).get_dump(), options["evals_result"]


def in_lightgbm(loss, change):
    sets, log = [fo.attach(lgb.Dataset(X[:n], Y[:n]), cost=np.ones(n)) for n in (2000, 500)], {}
    callbacks = [lambda env: [change(data) for data in sets if env.iteration == 2], lgb.record_evaluation(log)]
    return fo.lightgbm.train(QUIET, sets[0], 6, sets, obj=loss, callbacks=callbacks).model_to_string(), log


@pytest.mark.parametrize("train", [in_xgboost, in_lightgbm])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: repr(loss)[:20])
def test_a_change_of_the_data_gives_what_reading_it_in_every_round_does(train, change, loss, monkeypatch):
    found, at = train(loss, CHANGES[change]), LiveRows.at
    if change != "a column" or loss in LOSSES[2:4]:
        assert found != train(loss, lambda data: None)
    monkeypatch.setattr(LiveRows, "at", lambda live, scores: at(live, scores.copy()))
    assert found == train(loss, CHANGES[change])


@pytest.mark.parametrize("train", [lgb.train, fo.lightgbm.train])
def test_new_labels_give_one_model_whether_or_not_lightgbm_scores_the_training_set(train):
    def trained(is_scored):
        dataset = lgb.Dataset(X, Y)
        callbacks = [lambda env: CHANGES["labels"](dataset)]
        return train(QUIET | {"objective": fo.Huber()}, dataset, 6, [dataset] * is_scored, callbacks=callbacks)

    assert_array_equal(trained(True).predict(X), trained(False).predict(X))


def xgboosts(run):
    return lambda loss: run({}, xgb.DMatrix(X, Y), 5, obj=loss)


OWN_LOOPS = {
    "xgb.train": (xgboosts(xgb.train), 1),
    "xgb.cv": (xgboosts(xgb.cv), 3),
    "XGBRegressor": (lambda loss: xgb.XGBRegressor(objective=loss, n_estimators=5).fit(X, Y), 1),
    "lgb.train": (lambda loss: lgb.train(QUIET | {"objective": loss}, lgb.Dataset(X, Y), 5), 1),
    "lgb.cv": (lambda loss: lgb.cv(QUIET | {"objective": loss}, lgb.Dataset(X, Y), 5, nfold=3, stratified=False), 1),
    "LGBMRegressor": (lambda loss: lgb.LGBMRegressor(objective=loss, n_estimators=5, **QUIET).fit(X, Y), 1),
}


@pytest.mark.parametrize("loop", OWN_LOOPS)
def test_a_librarys_own_loop_calls_the_loss_only_in_its_first_round(loop, monkeypatch):
    (train, n_calls), calls, counted = OWN_LOOPS[loop], [], connection._drop_in_for
    monkeypatch.setattr(connection, "_drop_in_for", lambda library: calls.append(1) or counted(library))
    train(fo.Huber())
    assert len(calls) == n_calls


@pytest.mark.parametrize("library", [xgb, lgb])
def test_but_a_wrapper_on_update_sees_every_round(library, monkeypatch):
    seen, update = [], library.Booster.update

    def watched(booster, *arguments, fobj, **options):
        return update(booster, *arguments, fobj=lambda *call: seen.append(1) or fobj(*call), **options)

    monkeypatch.setattr(library.Booster, "update", watched)
    OWN_LOOPS["xgb.train" if library is xgb else "lgb.train"][0](fo.Huber())
    assert len(seen) == 5


def test_a_failure_between_two_of_xgboosts_steps_leaves_plain_boosters(monkeypatch):
    kept, update = [], xgb.training.CVPack.update

    def interrupted(fold, iteration, fobj):
        kept.append(fold.bst)
        if iteration == 2:
            raise KeyboardInterrupt
        update(fold, iteration, fobj)

    monkeypatch.setattr(xgb.training.CVPack, "update", interrupted)
    monkeypatch.setattr(caller.Stack, "is_called_by_loop", lambda stack: True)
    with pytest.raises(KeyboardInterrupt):
        OWN_LOOPS["xgb.cv"][0](fo.Huber())
    gc.collect()
    assert len(kept) == 7 and {type(booster) for booster in kept} == {xgb.Booster}


@pytest.mark.parametrize("train", [lgb.train, fo.lightgbm.train])
@pytest.mark.parametrize("stops", [False, True])
def test_lightgbm_returns_a_plain_booster_that_ends_at_its_best_round(train, stops):
    callbacks, log = [lgb.early_stopping(3, verbose=False)] * stops, {}
    params, dvalid = QUIET | {"objective": fo.Huber(), "eta": 0.9}, lgb.Dataset(X[1500:], Y[1500:])
    model = train(
        params, lgb.Dataset(X[:1500], Y[:1500]), 40, [dvalid], callbacks=[*callbacks, lgb.record_evaluation(log)]
    )
    (losses,) = log["valid_0"].values()
    n_rounds = np.argmin(losses) + 1 if stops else 40
    assert model.current_iteration() == n_rounds and (n_rounds < len(losses)) == stops
    assert not any(map(callable, vars(model).values())) and b"fastobj._" not in pickle.dumps(model)
    assert fo.Huber().value(Y[1500:], model.predict(X[1500:])) == pytest.approx(losses[n_rounds - 1], rel=1e-5)


@pytest.mark.parametrize("train", [lgb.train, fo.lightgbm.train])
@pytest.mark.parametrize("loss, kind", [(fo.Huber(), "real"), (fo.Softmax(), "classes")], ids=repr)
def test_in_lightgbm_kernels_run_on_its_threads(train, loss, kind, always_parallel, launches):
    features, y = np.tile(X, (20, 1)), np.tile(labels(kind), 20)

    def trained(n_threads):
        launches.clear()
        params = QUIET | {"objective": loss, "num_threads": n_threads, "deterministic": True}
        dataset = lgb.Dataset(features, y)
        model = train(params | ({"num_class": 3} if kind == "classes" else {}), dataset, 2, [dataset])
        return model.predict(X, raw_score=True), set(launches[-3:]), {threads for threads, _ in launches}

    (on_two, last_on_two, all_on_two), (on_one, _, all_on_one) = trained(2), trained(1)
    assert last_on_two == {("team", 2)} and "pool" not in all_on_two and all_on_one == {"alone"}
    assert_allclose(on_two, on_one, atol=1e-9)


def test_so_does_a_metric_beside_its_own_objective(always_parallel, launches):
    dataset = lgb.Dataset(np.tile(X, (20, 1)), np.tile(Y, 20))
    lgb.train(QUIET | {"num_threads": 2}, dataset, 2, [dataset], feval=fo.metrics.MAE())
    assert launches == [("team", 2)] * 2


@pytest.mark.parametrize("shape", [(0,), (1,), (5000,), (1, 3), (4999, 2), (300, 17)])
def test_lightgbms_scores_and_gradients_change_their_order_and_nothing_else(shape):
    random = np.random.default_rng(0)
    scores, start = np.asfortranarray(random.normal(size=shape)), 1e3 * random.normal(size=shape[1:] or 1)
    margins = Margins(scores, start)
    scores *= 2
    assert_array_equal(margins.now(), (scores + start).astype(np.float32), strict=True)
    if len(shape) == 2:
        pair = tuple(random.random((2, *shape), np.float32))
        assert all(part.flags.f_contiguous for part in PairByOutput(pair).now())
        assert_array_equal(PairByOutput(pair).now(), pair)


@needs_starts
def test_a_second_process_imports_neither_numba_nor_scipys_slow_parts(monkeypatch):
    monkeypatch.delenv("FASTOBJ_NO_CACHE", raising=False)
    code = """
        import numpy as np, lightgbm as lgb, xgboost as xgb
        # XGBoost 3.2 imports one of them itself.
        slow = {"numba", "scipy.special", "scipy.optimize", "scipy.stats"} - sys.modules.keys()
        import fastobj as fo
        X = np.random.default_rng(0).normal(size=(60_000, 2))
        y = X[:, 0] + X[:, 1]
        for loss, labels in [
            (fo.custom_loss(lambda y, margin: np.log1p(np.exp(margin)) - y * margin, link="logit")(), y > 0),
            (fo.custom_loss(lambda y, margin: (1 / (1 + np.exp(-margin)) - y) ** 2)(), y > 0),
            (fo.distributions.Normal(), y),
        ]:
            xgb.train({}, xgb.DMatrix(X[:2000, :1], labels[:2000]), 3, obj=loss)
        fo._passes.threads.POOL_WORK = 0
        lgb.train({"objective": fo.Huber(), "num_threads": 2, "verbose": -1}, lgb.Dataset(X, y), 2)
        print(sorted(slow & sys.modules.keys()))
    """
    run_python(code, without=OPTIONAL)
    assert run_python(code, without=OPTIONAL) == "[]\n"
