"""However a call ends, XGBoost's objects are left as they were."""

import numpy as np
import pytest
import xgboost as xgb

import fastobj as fo
from tests.helpers.problems import X, base_score, dmatrix, labels

ENTRY_POINTS = {
    "train": lambda loss, d, callbacks: fo.train({}, d, 5, [(d, "t")], obj=loss, callbacks=callbacks),
    "cv": lambda loss, d, callbacks: fo.cv({}, d, 5, obj=loss, callbacks=callbacks),
    "fit": lambda loss, d, callbacks: fo.XGBRegressor(objective=loss, n_estimators=5, callbacks=callbacks).fit(
        X, d.get_label(), eval_set=[(X, d.get_label())]
    ),
}


class Interrupts(xgb.callback.TrainingCallback):
    def __init__(self, hook):
        self.boosters = []
        setattr(self, hook, self.interrupt)

    def interrupt(self, model, *_):
        self.boosters = [fold.bst for fold in model.cvfolds] if hasattr(model, "cvfolds") else [model]
        raise KeyboardInterrupt


@pytest.mark.parametrize("hook", ["before_training", "before_iteration", "after_iteration"])
@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_an_interrupted_training_leaves_plain_boosters_and_callbacks(entry, hook):
    interrupts, stopping = Interrupts(hook), xgb.callback.EarlyStopping(rounds=3)
    with pytest.raises(KeyboardInterrupt):
        ENTRY_POINTS[entry](fo.Huber(), dmatrix("real"), [interrupts, stopping])
    assert interrupts.boosters and stopping.maximize is None
    for booster in interrupts.boosters:
        assert type(booster) is xgb.Booster and vars(booster).keys() == vars(xgb.Booster()).keys()


def test_the_booster_of_an_interrupted_training_takes_another_objective():
    interrupts, dtrain, calls = Interrupts("after_iteration"), dmatrix("real"), []
    with pytest.raises(KeyboardInterrupt):
        ENTRY_POINTS["train"](fo.Huber(), dtrain, [interrupts])
    interrupts.boosters[0].update(dtrain, 1, lambda predt, _: calls.append(1) or (predt, np.ones_like(predt)))
    assert calls == [1]


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    model = fo.XGBRegressor(objective=fo.Gamma(), eval_metric=fo.metrics.R2(), early_stopping_rounds=2)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="label"):
        model.fit(X, -labels("positive"), eval_set=[(X, labels("positive"))])
    assert vars(model) == before


def test_a_failing_jit_callback_leaves_the_matrix_as_it_was():
    dtrain = dmatrix("real")
    before = dict(vars(dtrain))
    with pytest.raises(KeyError):
        fo.jit(lambda predt, dtrain: {}[dtrain.get_label().size])(labels("real"), dtrain)
    assert vars(dtrain) == before


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_every_callback_gets_a_prepared_booster_and_then_a_finished_one(entry_point):
    """XGBoost before 3.1.2 runs callbacks in the order of a set. One that ran early could cut an unfinished model."""
    starts, classes = [], []

    def first_booster(model):
        return model if isinstance(model, xgb.Booster) else model.cvfolds[0].bst

    class Looks(xgb.callback.TrainingCallback):
        def before_training(self, model):
            starts.append(base_score(first_booster(model)))
            return model

        def after_training(self, model):
            classes.append(type(first_booster(model)))
            return model

    ENTRY_POINTS[entry_point](fo.Huber(), xgb.DMatrix(X, 100 + X[:, 0]), [Looks() for _ in range(200)])
    assert np.allclose(starts, 100, atol=1) and classes == [xgb.Booster] * 200
