"""However a training ends, in every entry point, no matrix and no booster outlives it."""

import contextlib
import gc
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import fastobj as fo
import fastobj.lightgbm
from fastobj._model.description import describe
from fastobj._model.links import Task
from tests.adapters.xgboost.test_drop_in import labels_for, metric_for
from tests.helpers import families
from tests.helpers.catalogue import DISTRIBUTIONS, EVERY_LOSS
from tests.helpers.problems import X, needs_starts

QUIET, N_ROWS = {"verbose": -1, "n_jobs": 1, "num_leaves": 4}, 400
COLUMNS = pd.DataFrame({"cost": 1 + X[:, 3] ** 2, "shift": X[:, 4] / 4, "era": families.GROUPS % 7})[:N_ROWS]
LOSSES = [
    *EVERY_LOSS,
    fo.Quantile(alpha=0.9),
    fo.Poisson().with_offset("shift"),
    fo.Huber() + fo.Fair(),
    families.costly(),
    families.with_totals(),
    pytest.param(fo.Quantile(alpha=(0.1, 0.9)), marks=families.needs_quantiles),
    *(pytest.param(loss, marks=needs_starts) for loss in [*DISTRIBUTIONS, families.laplace()]),
]


class Ending(xgb.callback.TrainingCallback):
    """A callback of both libraries that raises in the second round, if it has an error."""

    def __init__(self, error):
        self.error = error

    def after_iteration(self, model, epoch, evals_log):
        if self.error and epoch:
            raise self.error
        return False

    def __call__(self, env):
        self.after_iteration(env.model, env.iteration, None)


def trainings(loss, error):
    """Each returns what a user would keep."""
    features, y, ending, metric = X[:N_ROWS], labels_for(loss)[:N_ROWS], [Ending(error)], metric_for(loss)
    queries = {"group": [20] * (N_ROWS // 20)} if getattr(loss, "by", None) == "qid" else {}
    role = "Ranker" if queries else "Regressor" if describe(loss).link.task is Task.REGRESSION else "Classifier"
    n_outputs = 1 if queries else np.size(loss.intercept(y, row_data=COLUMNS))
    params = QUIET | {"objective": loss, "num_class": n_outputs}

    def matrix():
        return fo.attach(xgb.DMatrix(features, y, **queries), **COLUMNS)

    def dataset():
        return fo.attach(lgb.Dataset(features, y, **queries), **COLUMNS)

    options = {"obj": loss, "custom_metric": metric, "callbacks": ending}
    for library in (xgb, fo):
        yield lambda run=library.train: run({}, matrix(), 3, evals=[(matrix(), "v")], verbose_eval=False, **options)
        yield lambda run=library.cv: run({}, matrix(), 3, nfold=2, **options)
    yield lambda: fo.lightgbm.cv(params, dataset(), 3, nfold=2, feval=metric, callbacks=ending)
    for run in (lgb.train, fo.lightgbm.train):
        yield lambda run=run: run(params, dataset(), 3, [dataset()], feval=metric, callbacks=ending)
    ours, given = {"objective": loss, "n_estimators": 3}, {"row_data": COLUMNS} | queries
    yield lambda: getattr(fo, f"XGB{role}")(**ours, callbacks=ending).fit(features, y, **given)
    yield lambda: getattr(fo.lightgbm, f"LGBM{role}")(**ours, **QUIET).fit(features, y, callbacks=ending, **given)
    if not describe(loss).all_columns and not describe(loss).grouping:
        yield lambda: lgb.cv(params, dataset(), 3, nfold=2, stratified=False, feval=metric, callbacks=ending)
    if describe(loss).link.is_identity and not (describe(loss).all_columns or describe(loss).grouping):
        yield lambda: xgb.XGBRegressor(**ours, callbacks=ending).fit(features, y)
        yield lambda: lgb.LGBMRegressor(**ours, **QUIET).fit(features, y, callbacks=ending)


def alive(*classes):
    gc.collect()
    return sum(issubclass(type(one), classes) for one in gc.get_objects())


@pytest.fixture(scope="module", autouse=True)
def only_new_objects():
    """The collector then looks at few, and `get_objects` gives none of the other tests'."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_after_any_training(loss):
    kept = []
    for error in (None, KeyboardInterrupt, ZeroDivisionError):
        for train in trainings(loss, error):
            with pytest.raises(error) if error else contextlib.nullcontext(), warnings.catch_warnings(action="ignore"):
                kept.append(train())
    assert alive(xgb.DMatrix, lgb.Dataset) == 0 < alive(xgb.Booster, lgb.Booster)
    kept.clear()
    assert alive(xgb.Booster, lgb.Booster) == 0


@pytest.mark.parametrize("loss", [fo.Quantile(alpha=0.9, link="log"), fo.Gamma()], ids=repr)
def test_after_a_training_that_refuses_its_labels(loss):
    y = np.where(np.arange(len(X)) == 77, -1, np.exp(X[:, 0]))
    for train in (xgb.train, fo.train, xgb.cv, fo.cv):
        with pytest.raises(ValueError, match="label"):
            train({}, xgb.DMatrix(X, y), 3, obj=loss)
    for train in (lgb.train, fo.lightgbm.train, fo.lightgbm.cv):
        with pytest.raises(ValueError, match="label"):
            train(QUIET | {"objective": loss}, lgb.Dataset(X, y), 3)
    assert alive(xgb.DMatrix, lgb.Dataset, xgb.Booster, lgb.Booster) == 0
