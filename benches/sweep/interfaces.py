"""The sweep's columns. Each gives a job with our loss, and the same job with the built-in objective.

Both score the same rows in every round, each by its own objective's default metric.
"""

from functools import partial

import lightgbm as lgb
import numpy as np
import xgboost as xgb

import fastobj
import fastobj.lightgbm

from .sorts import SORTS, table

DEPTH, N_FOLDS = 4, 3


def _tables(name, n_rows):
    """To train on, and a quarter as many rows to evaluate."""
    return table(name, n_rows), table(name, n_rows // 4)


def _matrix(kind, data, **options):
    matrix = kind(data.X, data.y, weight=data.weight, enable_categorical=True, **options)
    if data.group is not None:
        matrix.set_group(data.group)
    return matrix


def _of_xgboost(name):
    return {"max_depth": DEPTH, "learning_rate": SORTS[name].learning_rate}


def _of_lightgbm(name):
    return _of_xgboost(name) | {"num_leaves": 2**DEPTH, "verbose": -1}


def xgboosts_train(name, n_rows, n_rounds):
    (training, other), sort, params = _tables(name, n_rows), SORTS[name], _of_xgboost(name)
    dtrain = _matrix(xgb.QuantileDMatrix, training)
    evals = [(dtrain, "train"), (_matrix(xgb.QuantileDMatrix, other, ref=dtrain), "valid")]
    train = partial(xgb.train, dtrain=dtrain, num_boost_round=n_rounds, evals=evals, verbose_eval=False)
    return partial(train, params, obj=sort.get_loss()), partial(train, params | sort.xgboost)


def xgboosts_cv(name, n_rows, n_rounds):
    sort, params, dtrain = SORTS[name], _of_xgboost(name), _matrix(xgb.DMatrix, table(name, n_rows))
    cv = partial(xgb.cv, dtrain=dtrain, num_boost_round=n_rounds, nfold=N_FOLDS, as_pandas=False)
    return partial(cv, params, obj=sort.get_loss()), partial(cv, params | sort.xgboost)


def _fit(estimator, training, **options):
    given = {"sample_weight": training.weight, "group": training.group}
    return partial(
        estimator.fit, training.X, training.y, **{k: v for k, v in given.items() if v is not None}, **options
    )


def xgboosts_estimator(name, n_rows, n_rounds):
    (training, other), sort = _tables(name, n_rows), SORTS[name]
    params = _of_xgboost(name) | {"n_estimators": n_rounds, "enable_categorical": True}
    ours = getattr(fastobj, f"XGB{sort.role}")(objective=sort.get_loss(), **params)
    theirs = getattr(xgb, f"XGB{sort.role}")(**params, **sort.xgboost)
    options = {"eval_set": [(other.X, other.y)], "verbose": False}
    options |= {} if other.group is None else {"eval_group": [other.group]}
    return _fit(ours, training, **options), _fit(theirs, training, **options)


def _dataset(data, **options):
    return lgb.Dataset(data.X, data.y, weight=data.weight, group=data.group, free_raw_data=False, **options).construct()


def _with_our_loss(name):
    """LightGBM's own loops must be told the number of classes."""
    sort = SORTS[name]
    return _of_lightgbm(name) | {"objective": sort.get_loss(), "num_class": sort.lightgbm.get("num_class", 1)}


def lightgbms_train(name, n_rows, n_rounds):
    (training, other), params = _tables(name, n_rows), _of_lightgbm(name)
    dataset = _dataset(training, params=params)
    valid_sets = [_dataset(other, params=params, reference=dataset)]
    train = partial(lgb.train, train_set=dataset, num_boost_round=n_rounds, valid_sets=valid_sets)
    return partial(train, _with_our_loss(name)), partial(train, params | SORTS[name].lightgbm)


def lightgbms_cv(name, n_rows, n_rounds):
    data, params = table(name, n_rows), _of_lightgbm(name)
    cv = partial(lgb.cv, train_set=_dataset(data, params=params), num_boost_round=n_rounds, nfold=N_FOLDS)
    cv = partial(cv, stratified=data.group is None and np.issubdtype(data.y.dtype, np.integer))
    return partial(cv, _with_our_loss(name)), partial(cv, params | SORTS[name].lightgbm)


def lightgbms_estimator(name, n_rows, n_rounds):
    (training, other), sort = _tables(name, n_rows), SORTS[name]
    params = _of_lightgbm(name) | {"n_estimators": n_rounds}
    ours = getattr(fastobj.lightgbm, f"LGBM{sort.role}")(objective=sort.get_loss(), **params)
    theirs = getattr(lgb, f"LGBM{sort.role}")(**params, **sort.lightgbm)
    options = {"eval_set": [(other.X, other.y)]} | ({} if other.group is None else {"eval_group": [other.group]})
    return _fit(ours, training, **options), _fit(theirs, training, **options)


# With each one's library, and its title.
INTERFACES = {
    xgboosts_train: ("xgboost", "`xgb.train`"),
    xgboosts_cv: ("xgboost", "`xgb.cv`"),
    xgboosts_estimator: ("xgboost", "`XGB…`"),
    lightgbms_train: ("lightgbm", "`lgb.train`"),
    lightgbms_cv: ("lightgbm", "`lgb.cv`"),
    lightgbms_estimator: ("lightgbm", "`LGBM…`"),
}
