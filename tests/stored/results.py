"""What a stored object computes, through the public API alone, so that every release can be asked the same."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost as xgb

import fastobj

N_ROWS = 48


def wave(*frequencies):
    """Irregular numbers in (-1, 1) that depend on no random generator."""
    return np.sin(np.multiply.outer(np.arange(1, N_ROWS + 1) ** 1.5, frequencies)).squeeze().astype("float32")


X = wave(1, 2, 3)
WEIGHTS = 1.25 + 0.75 * wave(4)
ROW_DATA = {"cost": 2 + wave(5), "qid": np.arange(N_ROWS) // 8, "parity": np.arange(N_ROWS) % 2}
AMOUNTS = np.exp(X[:, 0] + 0.3 * wave(6))
TWO_CLASSES = (AMOUNTS > 1).astype("float32")
FOUR_CLASSES = np.digitize(AMOUNTS, [0.6, 1, 2]).astype("float32")


def dmatrix(y, weights=WEIGHTS):
    return fastobj.attach(xgb.DMatrix(X, y, weight=weights), **ROW_DATA)


def weights_for(value):
    """The rows of a query must have the same weight."""
    return WEIGHTS[ROW_DATA["qid"]] if getattr(value, "by", None) else WEIGHTS


def labels_and_margins(loss):
    name = type(loss).__name__
    if hasattr(loss, "outputs"):
        y = AMOUNTS if hasattr(loss, "fit_spread") else np.floor(AMOUNTS**2)
        return y / 4 if name == "Beta" else y, wave(*range(7, 7 + len(loss.outputs)))
    if name == "Ordinal":
        return FOUR_CLASSES, 1.5 * wave(7)
    if name.startswith(("Softmax", "CustomSoftmax")):
        return FOUR_CLASSES, 1.5 * wave(7, 8, 9, 10)
    margin = 0.8 + 1.5 * wave(*range(7, 7 + np.size(getattr(loss, "alpha", 0))))
    return TWO_CLASSES if name in ("Logistic", "Focal", "LambdaRank") else AMOUNTS, margin


def of_loss(loss, is_weighted=True):
    (y, margin), weights = labels_and_margins(loss), weights_for(loss) if is_weighted else None
    grad, hess = loss.grad_hess(y, margin, weights, row_data=ROW_DATA)
    training_grad, training_hess = loss(margin, dmatrix(y, weights))
    return {
        "repr": repr(loss),
        "value": loss.value(y, margin, weights, row_data=ROW_DATA),
        "intercept": loss.intercept(y, weights, row_data=ROW_DATA),
        "prediction": loss.predict(margin)[:6],
        "gradient": grad[:6],
        "hessian": hess[:6],
        "training gradient": training_grad[:6],
        "training hessian": training_hess[:6],
    }


def of_metric(metric):
    name = type(metric).__name__
    if hasattr(metric, "loss"):
        y, scores = labels_and_margins(metric.loss)
    elif name in ("CRPS", "Coverage"):
        y, scores = AMOUNTS, fastobj.distributions.Gamma().distribution(wave(7, 8))
    elif name in ("MultiLogLoss", "CustomClassMetric"):
        y, scores = FOUR_CLASSES, (1.1 + wave(7, 8, 9, 10)) / (1.1 + wave(7, 8, 9, 10)).sum(axis=1, keepdims=True)
    elif name in (
        "LogLoss",
        "Brier",
        "Accuracy",
        "F1",
        "MCC",
        "QuadraticKappa",
        "AUC",
        "AveragePrecision",
        "KS",
        "MAP",
        "MRR",
        "NDCG",
    ):
        y, scores = TWO_CLASSES, 0.5 + 0.2 * X[:, 0] + 0.25 * wave(7)
    else:
        y, scores = AMOUNTS, np.exp(wave(*range(7, 7 + np.size(getattr(metric, "alpha", 0)))))
    logged = metric(scores, dmatrix(y, weights_for(metric)))
    return {
        "repr": repr(metric),
        "maximize": metric.maximize,
        "log": dict(logged if type(logged) is list else [logged]),
    }


def of_estimator(model):
    classifier = hasattr(model, "predict_proba")
    return {
        "class": type(model).__name__,
        "objective": of_loss(model.objective),
        "metric": of_metric(model.eval_metric) if isinstance(model, xgb.XGBModel) else None,
        "prediction": (model.predict_proba if classifier else model.predict)(X)[:6],
    }


def of_forecast(forecast):
    return {"mean": forecast.mean()[:6], "cdf": forecast.cdf(1.5)[:6], "quantile": forecast.ppf(0.8)[:6]}


def of_forecaster(model):
    return of_estimator(model) | of_forecast(model.predict_distribution(X))


def of_search(search):
    return {
        "best": of_estimator(search.best_estimator_),
        "grid": [repr(loss) for loss in search.param_grid["objective"]],
        "score": search.score(X, AMOUNTS),
    }


def of_scorer(scorer):
    class Fixed:
        def predict(self, X, output_margin=False):
            return X[:, 0] if output_margin else np.exp(X[:, 0])

    return scorer(Fixed(), X, AMOUNTS, WEIGHTS)


def of_fold(fold):
    return {"rows": fold.test_rows, "prediction": fold.model.predict(xgb.DMatrix(X[fold.test_rows]))[:6]}


def of_callback(callback):
    return np.array(callback(wave(7), dmatrix(AMOUNTS)))[:, :6]


def of_reference(named):
    """The public name under which today's fastobj has this very function or class."""
    homes = [module for module in (fastobj, fastobj.metrics) if getattr(module, named.__name__, None) is named]
    return [f"{module.__name__}.{named.__name__}" for module in homes]


def of_extra(named):
    """The same for those that need an extra."""
    homes = [module for module in (fastobj, fastobj.dask, fastobj.lightgbm) if named.__name__ in module.__all__]
    return [f"{home.__name__}.{named.__name__}" for home in homes if getattr(home, named.__name__) is named]


def of_definition(definition):
    made = definition()
    return (of_loss if isinstance(made, fastobj.Loss) else of_metric)(made)


# For each kind of fixture, what to ask of every object in it.
QUESTIONS = {
    "losses": of_loss,
    "metrics": of_metric,
    "custom-losses": of_loss,
    "custom-metrics": of_metric,
    "function-metrics": of_metric,
    "function-metrics-with-code": of_metric,
    "forecasts": of_forecast,
    "custom-losses-with-code": lambda loss: [of_loss(loss), of_loss(loss.replace(power=3))],
    "definitions-with-code": of_definition,
    "scorers": of_scorer,
    "jit": lambda callback: callback(wave(7))[:6],
    "jit-with-code": of_callback,
    "reports": lambda report: {"text": str(report), "ok": report.ok},
    "references": of_reference,
    "references-to-extras": of_extra,
    "estimators-with-models": of_estimator,
    "forecasters-with-models": of_forecaster,
    "searches-with-models": of_search,
    "folds-with-models": of_fold,
}


def of_saved_model(path):
    """A model's file, whose name starts with the class that opens it."""
    opener = path.name.partition("-")[0]
    if opener == "lightgbm":
        return {"prediction": lightgbm.Booster(model_file=path).predict(X)[:6]}
    if opener == "Booster":
        booster, rows = xgb.Booster(model_file=path), xgb.DMatrix(X)
        margins = booster.predict(rows, output_margin=True)
        return {"prediction": booster.predict(rows)[:6], "margin": margins[:6], "attributes": booster.attributes()}
    model = getattr(fastobj, opener)()
    model.load_model(path)
    answer = {"prediction": getattr(model, "predict_proba", model.predict)(X)[:6]}
    return answer | (of_forecast(model.predict_distribution(X)) if "distribution" in path.name else {})


def spark_frame(session):
    columns = {"features": X.tolist(), "amount": AMOUNTS, "flag": TWO_CLASSES, "row": np.arange(N_ROWS)}
    return session.createDataFrame(pd.DataFrame(columns | ROW_DATA)).repartition(1)


def of_saved_pipelines(session, folder):
    """A folder with a Spark pipeline of fastobj's estimators, and one of the models that they fitted."""
    from pyspark.ml import Pipeline, PipelineModel

    def of_stage(estimator):
        loss, metrics = (estimator.getOrDefault(name) for name in ("objective", "eval_metric"))
        return {
            "class": f"{type(estimator).__module__}.{type(estimator).__name__}",
            "objective": of_loss(loss),
            "metrics": [metric if isinstance(metric, str) else of_metric(metric) for metric in metrics],
            "depth": estimator.getOrDefault("max_depth"),
        }

    rows = PipelineModel.load(str(folder / "models")).transform(spark_frame(session)).sort("row").take(6)
    return {
        "estimators": [of_stage(stage) for stage in Pipeline.load(str(folder / "estimators")).getStages()],
        "predictions": [[row.expected, row.probability[1], row.score] for row in rows],
    }
