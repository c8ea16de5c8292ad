"""The manual's table of which loss works where. Its columns for Dask and Spark are in their own files."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import fastobj as fo
from tests.helpers import families
from tests.helpers.families import ROUNDS
from tests.helpers.problems import X, margins

QUIET = {"verbose": -1, "n_jobs": 1}


def dmatrix(problem):
    return fo.attach(xgb.DMatrix(X, problem.y, qid=problem.qid), **problem.row_data)


def group_sizes(problem):
    return {} if problem.qid is None else {"group": np.bincount(problem.qid)}


def dataset(problem):
    return fo.attach(lgb.Dataset(X, problem.y, **group_sizes(problem)), **problem.row_data)


def fitted(module, prefix, problem, **params):
    estimator = getattr(module, prefix + problem.estimator)(objective=problem.loss, n_estimators=ROUNDS, **params)
    row_data = pd.DataFrame(problem.row_data) if problem.row_data else None
    return estimator.fit(X, problem.y, row_data=row_data, **group_sizes(problem))


def xgboosts_train(problem):
    dtrain = dmatrix(problem)
    return margins(xgb.train({}, dtrain, ROUNDS, obj=problem.loss))


def train(problem):
    return margins(fo.train({}, dmatrix(problem), ROUNDS, obj=problem.loss))


def cv(problem):
    _, folds = fo.cv({}, dmatrix(problem), ROUNDS, obj=problem.loss, return_models=True)
    return margins(folds[0].model)


def xgboost_estimator(problem):
    return fitted(fo, "XGB", problem).predict(X, output_margin=True)


def lightgbm_train(problem):
    return fo.lightgbm.train(QUIET, dataset(problem), ROUNDS, obj=problem.loss).predict(X, raw_score=True)


def lightgbm_cv(problem):
    results = fo.lightgbm.cv(QUIET, dataset(problem), ROUNDS, nfold=3, obj=problem.loss, return_cvbooster=True)
    return results["cvbooster"].boosters[0].predict(X, raw_score=True)


def lightgbm_estimator(problem):
    return fitted(fo.lightgbm, "LGBM", problem, **QUIET).predict(X, raw_score=True)


ROUTES = [xgboosts_train, train, cv, xgboost_estimator, lightgbm_train, lightgbm_cv, lightgbm_estimator]


def test_every_row_and_column_of_the_table_is_tried():
    assert set(families.TABLE) == {"Dask", "Spark", "Anywhere else"}
    assert set(families.TABLE["Dask"]) == set(families.PROBLEMS)


@pytest.mark.parametrize(
    "route, problem, works",
    [
        pytest.param(route, *cell.values, id=f"{route.__name__}-{cell.id}", marks=cell.marks)
        for route in ROUTES
        for cell in families.cells("Anywhere else")
    ],
)
def test_a_yes_learns_and_a_no_names_the_cause(route, problem, works):
    families.assert_cell_holds(problem, works, route)
