"""Trains by every route on changed copies of XGBoost or LightGBM, each in a fork of this process.

Its arguments are a key of `ROUTES`, and folders that hold a copy. For each it prints a line of JSON: by route, the
model with its log, or the error.
"""

import hashlib
import json
import os
import sys
import traceback
import warnings

import numpy as np
import sklearn.model_selection  # noqa: F401  # once, for all forks

X = np.random.default_rng(0).normal(size=(400, 3))
Y = 50 + X[:, 0] + np.random.default_rng(1).normal(size=400)


def on_xgboost(fo):
    import xgboost as xgb

    loss, metric = fo.Quantile(alpha=0.9), fo.metrics.R2()
    stopping = {"early_stopping_rounds": 2, "verbose_eval": False}

    def late(y, prediction):
        return np.nan if prediction.std() < 0.4 else -np.abs(y - prediction).mean()

    def train(run, obj=loss, metric=metric):
        log, evals = {}, [(xgb.DMatrix(X[300:], Y[300:]), "v")]
        model = run(
            {},
            xgb.DMatrix(X[:300], Y[:300]),
            9,
            evals=evals,
            obj=obj,
            custom_metric=metric,
            evals_result=log,
            **stopping,
        )
        return model.predict(xgb.DMatrix(X)), log

    def cv(run):
        dtrain = fo.attach(xgb.DMatrix(X, Y), shift=X[:, 1])
        return run(
            {}, dtrain, 4, nfold=2, obj=loss.with_offset("shift"), custom_metric=metric, as_pandas=False, **stopping
        )

    def fit(cls, objective=loss, metric=metric, **options):
        model = cls(
            objective=objective, eval_metric=metric, n_estimators=9, callbacks=[xgb.callback.EarlyStopping(rounds=2)]
        )
        model._estimator_type = "regressor"  # XGBoost 2 looks for it, and scikit-learn has dropped it
        model.fit(X[:300], Y[:300].round() - 45, eval_set=[(X[300:], Y[300:].round() - 45)], verbose=False, **options)
        return model.predict(X), model.evals_result()

    def grades():
        model = fo.XGBClassifier(objective=fo.Ordinal(), n_estimators=3)
        return model.fit(X, np.digitize(Y, [49, 51])).predict_proba(X)

    def in_own_loop():
        dtrain, relative = xgb.DMatrix(X, Y), fo.SquaredLogError()
        model = xgb.Booster({"objective": "reg:gamma"}, [dtrain])
        model.update(dtrain, 0, relative)
        return model.predict(dtrain)

    def plain(y, prediction):
        return 1.0

    lists = {"list": lambda: fit(xgb.XGBRegressor, "reg:squarederror", [fo.metrics.MAE(), metric])}
    return {
        "their train": lambda: train(xgb.train),
        "their cv": lambda: cv(xgb.cv),
        "their estimator": lambda: fit(xgb.XGBRegressor),
        "metric": lambda: train(xgb.train, None),
        "metric in their estimator": lambda: fit(xgb.XGBRegressor, "reg:squarederror"),
        "own loop": in_own_loop,
        "our train": lambda: train(fo.train, metric=fo.make_metric(late, maximize=True)),
        "our cv": lambda: cv(fo.cv),
        "our estimator": lambda: fit(fo.XGBRegressor, metric=[plain, metric]),
        "our classifier of grades": grades,
        "our ranker": lambda: fit(fo.XGBRanker, fo.LambdaRank(), [plain, metric], group=[100] * 3, eval_group=[[100]]),
    } | (lists if xgb.__version__ >= "3.5" else {})


def on_dask(fo):
    import dask.array as da
    import xgboost.dask as dxgb
    from distributed import Client

    client = Client(processes=False, n_workers=1, host="127.0.0.1", protocol="tcp", dashboard_address=None)

    def train(run):
        features, y = da.from_array(X, (200, 3)), da.from_array(Y, 200)
        dtrain = fo.attach(dxgb.DaskDMatrix(client, features, y), shift=features[:, 1])
        result = run(client, {}, dtrain, 3, obj=fo.Huber().with_offset("shift"), evals=[(dtrain, "t")])
        return result["booster"].inplace_predict(X).round(3), np.round(result["history"]["t"]["Huber"], 4)

    return {"their train": lambda: train(dxgb.train), "our train": lambda: train(fo.dask.train)}


def on_lightgbm(fo):
    import lightgbm as lgb

    quiet, loss, metric = {"verbose": -1, "n_jobs": 1}, fo.Quantile(alpha=0.9), fo.metrics.R2()

    def late(y, prediction):
        return np.nan if prediction.std() < 0.2 else -np.abs(y - prediction).mean()

    def train(run, objective=loss, metric=metric, **params):
        log, train_set = {}, lgb.Dataset(X[:300], Y[:300])
        sets, callbacks = [train_set, lgb.Dataset(X[300:], Y[300:])], [lgb.record_evaluation(log)]
        callbacks += [lgb.early_stopping(3, verbose=False)] * (not params)
        model = run(quiet | params | {"objective": objective}, train_set, 9, sets, feval=metric, callbacks=callbacks)
        return model.predict(X), log, fo.held_back(model)

    def cv(run):
        return run(quiet | {"objective": loss}, lgb.Dataset(X, Y), 4, nfold=2, stratified=False, feval=metric)

    def fit(cls, objective=loss, y=Y, metric=metric):
        model = cls(objective=objective, n_estimators=4, **quiet)
        return model.fit(X, y, eval_set=[(X[300:], y[300:])], eval_metric=metric).predict(X), model.evals_result_

    def plain(y, prediction):
        return "plain", 1.0, True

    return {
        "their train": lambda: train(lgb.train),
        "their cv": lambda: cv(lgb.cv),
        "their estimator": lambda: fit(lgb.LGBMRegressor),
        "metric": lambda: train(lgb.train, "regression"),
        "metric in their estimator": lambda: fit(lgb.LGBMRegressor, "regression"),
        "our train": lambda: train(fo.lightgbm.train, metric=fo.make_metric(late, maximize=True)),
        "linear trees": lambda: train(fo.lightgbm.train, linear_tree=True),
        "our cv": lambda: cv(fo.lightgbm.cv),
        "our estimator": lambda: fit(fo.lightgbm.LGBMRegressor, metric=[plain, metric]),
        "our classifier": lambda: fit(fo.lightgbm.LGBMClassifier, fo.Focal(), Y > 50),
    }


ROUTES = {"xgboost": on_xgboost, "xgboost.dask": on_dask, "lightgbm": on_lightgbm}


def outcome(route):
    try:
        with np.printoptions(floatmode="unique"):
            return hashlib.sha256(repr(route()).encode()).hexdigest()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main(library, *folders):
    warnings.simplefilter("ignore")
    if library == "lightgbm":
        import fastobj  # noqa: F401
    for folder in folders:
        if os.fork() == 0:
            try:
                sys.path.insert(0, folder)
                assert __import__(library).__file__.startswith(folder)
                routes = ROUTES[library](__import__("fastobj"))
                print(json.dumps({name: outcome(route) for name, route in routes.items()}), flush=True)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.wait()[1] == 0, folder


if __name__ == "__main__":
    main(*sys.argv[1:])
