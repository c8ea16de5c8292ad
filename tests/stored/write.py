"""Store a fixture of every kind, and what it computes, with the fastobj that is on the path.

Run it once for each release, on the oldest and the newest XGBoost, with Java and the extras `test` and `spark`:

    PYTHONPATH=<release>:<release>/kernels python tests/stored/write.py <version>
"""

import json
import pickle
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import cloudpickle
import lightgbm
import numpy as np
import results
import xgboost as xgb
from results import AMOUNTS, FOUR_CLASSES, QUESTIONS, TWO_CLASSES, X, dmatrix
from scipy import special
from sklearn.metrics import median_absolute_error
from sklearn.model_selection import GridSearchCV

import fastobj as fo
from fastobj import metrics as m

XGBOOST = tuple(map(int, xgb.__version__.split(".")[:2]))
SMALL = {"n_estimators": 3, "max_depth": 2}
LEAFY = SMALL | {"min_child_samples": 5, "verbose": -1}


@fo.custom_loss(link="log", labels=(0, None), intercept=0.25)
def overshoot(y, margin, cost, *, penalty=5.0):
    r = np.exp(margin) - y
    return np.where(r > 0, penalty * cost, 1.0) * r**2


@fo.custom_loss(hessian="secant")
def tilted(y, margin, *, slope=3.0):
    return np.maximum(slope * (margin - y), y - margin)


@fo.custom_loss(link="logit", hessian=lambda y, margin: special.expit(margin) * (1 + y))
def own_hessian(y, margin):
    return 4 * np.logaddexp(0, margin) - y * margin


@fo.custom_loss(hessian="exact", intercept=0.0)
def every_operation(y, margin):
    r = margin - y
    smooth = (
        np.log(np.cosh(r)) + np.log1p(np.exp(r)) + np.cosh(r) + np.sinh(r) * np.tanh(r) + np.arctan(r) / (2 + r * r)
    )
    logarithms = np.log(1 + r * r) + np.log1p(r * r) + np.log2(2 + r * r) + np.log10(3 + r * r) + np.logaddexp(r, y)
    kinks = np.abs(r) + np.sign(r) * r + np.maximum(r, 0.2) - np.minimum(r, -0.1)
    chosen = ((r > 0) & (y >= 1)) | (~(r < -1) ^ (y <= 0.5)) | ((y == 2) & (r != 0))
    return (
        smooth
        + logarithms
        + kinks
        + np.where(chosen, np.expm1(r), -special.expit(r))
        + np.sqrt(1 + r * r)
        + y**margin
        + chosen
    )


@fo.custom_loss(intercept=lambda y, sample_weight: np.average(y, weights=sample_weight))
def branching(y, margin, *, power=2):
    return (margin - y) ** 2 if power == 2 else np.abs(margin - y) ** power


@fo.custom_loss(outputs={"centre": "identity", "width": "log", "tail": "logit"}, intercept=[1, 0, 0])
def special_functions(y, centre, width, tail):
    z = (y - centre) / width
    of_normal = special.erf(z) * special.erfc(z) + special.ndtr(z) - special.log_ndtr(z) - special.log_expit(z)
    of_gamma = special.gammaln(width) + special.digamma(1 + width) + special.betaln(width, tail)
    return z * z + of_normal + of_gamma + special.xlogy(y, y + width) + special.logit(tail / 2)


@fo.custom_loss(link="softmax")
def softmax_cost(y, prediction, cost):
    priced = np.sum(prediction * (y @ np.arange(16).reshape(4, 4)) * [1, 2, 1, 3], axis=1)
    return cost * priced + np.max(prediction, axis=1) * prediction[:, -1] + np.mean(np.log(prediction), axis=1)


@fo.custom_loss
def with_every_kind_of_parameter(y, margin, *, cap=np.inf, side="over", steps=(1, [2.5, None]), costs={1: 2}):  # noqa: B006
    gap = np.minimum(margin - y, cap)
    return np.where(gap > 0 if side == "over" else gap < 0, costs[1], steps[0]) * np.minimum(gap**2, np.inf)


@fo.custom_loss(groups={"query": "qid", "cell": ("qid", "parity")}, intercept=0.5)
def across_rows(y, margin, cost, query, cell):
    r = margin - y
    of_groups = query.mean(r) ** 2 + cell.std(r) + cell.max(r) / query.size() + np.mean(r) ** 2
    of_pairs = query.sum(np.tanh(query.other(r) - r) ** 2) + query.max(query.other(y) * r)
    running = query.cumsum(r, order=-cost) ** 2 + cell.cumsum(r, order=y * y) ** 2 + cell.cumsum(r) ** 2
    more = np.sin(r) * np.cos(y) + np.arcsinh(r) * np.floor(y) + np.isnan(cost)
    return r * r + of_groups + of_pairs + running + more


@fo.custom_loss(multi_target=True, link="log", intercept=0.5)
def across_targets(y, prediction, cost):
    return cost * np.sqrt(np.sum((prediction - y) ** 2, axis=1)) + np.sum(np.mean(prediction, axis=0))


@fo.custom_metric(outputs={"mean": "log", "shape": "log"}, groups="qid")
def of_outputs(y, mean, shape, qid):
    return qid.mean(y - mean) ** 2 / shape


def across():
    """Sums, and values that cross rows, by kind."""
    return {
        "losses": [fo.Huber() + 4 * fo.AbsoluteError(), fo.GroupSquaredError(by=("qid", "parity"))],
        "custom-losses": [
            across_rows(),
            across_targets(),
            (fo.NegativeBinomial() + overshoot() / 2).with_offset("cost"),
        ],
        "custom-metrics": [fo.distributions.Gamma().metric(of_outputs())],
    }


@fo.custom_metric(name="hits", maximize=True)
def within(y, prediction, cost, *, share=0.1):
    return cost * (np.abs(prediction - y) <= share * np.abs(y))


@fo.custom_loss(outputs={"loc": "identity", "scale": "log"}, distribution="logistic")
def logistic_family(y, loc, scale):
    return np.log(scale) + (y - loc) / scale + 2 * np.logaddexp(0, (loc - y) / scale)


@fo.custom_metric(link="softmax", maximize=True)
def chance_of_the_label(y, prediction):
    return np.sum(y * prediction, axis=1)


@fo.jit
def decorated(predt, dtrain):
    return np.tanh(predt - dtrain.get_label()), np.ones_like(predt)


def exported(module):
    return [getattr(module, name) for name in module.__all__ if name not in ("distributions", "metrics")]


def losses():
    classes = [cls for cls in exported(fo) if isinstance(cls, type) and issubclass(cls, fo.Loss) and cls is not fo.Loss]
    return [cls() for cls in classes + exported(fo.distributions) if cls is not fo.Ordinal] + [
        fo.Ordinal(cuts=(-1, 0, 2), fit_cuts=True),
        fo.Softmax(class_weight="balanced"),
        fo.distributions.Normal(fit_spread=False),
        fo.SquaredLogError(hessian="exact"),
        fo.AsymmetricSquaredError(over=3, under=0.5),
        fo.Expectile(alpha=0.8),
        fo.Quantile(alpha=(0.1, 0.5, 0.9)),
        fo.Huber(delta=0.01, n_threads=2),
        fo.Cauchy(delta=0.15),
        fo.Linex(a=-0.7),
        fo.Tweedie(power=1.2),
        fo.NegativeBinomial(dispersion=0.3),
        fo.Logistic(scale_pos_weight=4),
        fo.Focal(gamma=0.5, alpha=0.25),
        fo.Softmax(n_classes=4, class_weight={1: 2}, smoothing=0.1),
        fo.SoftmaxFocal(gamma=0.5, class_weight=(1, 2, 0.5, 3)),
        fo.Poisson().with_offset("cost"),
        fo.distributions.Gamma().with_offset("cost"),
        fo.AFT(distribution="logistic", scale=0.7),
        fo.LambdaRank(metric="map", k=3),
    ]


def forecasters():
    """Estimators of a distribution, with the spread that early stopping shifted."""
    loss, fitted, held_out = fo.distributions.Gamma(), (X[:32], AMOUNTS[:32]), [(X[32:], AMOUNTS[32:])]
    stopping = [lightgbm.early_stopping(2, verbose=False)]
    models = [fo.lightgbm.LGBMRegressor(objective=loss, **LEAFY).fit(*fitted, eval_set=held_out, callbacks=stopping)]
    if XGBOOST >= (3, 1):
        model = fo.XGBRegressor(objective=loss, eval_metric=m.CRPS(), early_stopping_rounds=2, **SMALL)
        models.append(model.fit(*fitted, eval_set=held_out, verbose=False))
    return models


def fixtures():
    regressor = fo.XGBRegressor(objective=fo.Tweedie(power=1.2), eval_metric=m.MAE(), **SMALL)
    inflated = [cls() for cls in exported(fo.distributions) if cls.__name__.startswith("ZeroInflated")]
    grid = {"objective": [fo.Gamma(), fo.Huber(delta=2)]}
    made = {
        "losses": losses(),
        "metrics": [cls(risk=True) if cls is m.Concordance else cls() for cls in exported(m)]
        + [m.Pinball(alpha=(0.2, 0.8)), m.TweedieDeviance(power=3), m.F1(threshold=0.4), m.MCC(threshold=0.6)]
        + [m.Accuracy(threshold="best"), m.QuadraticKappa(cuts=[0.4])]
        + [fo.Huber().metric(), fo.Focal().metric(m.LogLoss(), m.F1()), fo.Softmax().metric(m.MultiLogLoss())],
        "custom-losses": [
            overshoot(penalty=3.0),
            tilted(n_threads=1),
            own_hessian(),
            every_operation(),
            special_functions(),
            softmax_cost(),
            logistic_family(),
            tilted().with_offset("cost"),
        ],
        "custom-metrics": [within(share=0.5), chance_of_the_label(), overshoot().metric(within(share=0.5))],
        "function-metrics": [fo.make_metric(median_absolute_error, maximize=False, name="median")],
        "function-metrics-with-code": [
            fo.make_metric(lambda y, p, cost, sample_weight: np.sum(sample_weight * cost * (p > y)), maximize=True)
        ],
        "forecasts": [loss.distribution(results.labels_and_margins(loss)[1]) for loss in inflated],
        "custom-losses-with-code": [branching()],
        "definitions-with-code": [tilted, within],
        "scorers": [m.R2().scorer(), fo.Gamma().metric().scorer()],
        "jit": [fo.jit(np.tanh)],
        "jit-with-code": [decorated],
        "reports": [fo.check(lambda p, d: (d.get_label() - p, np.ones_like(p)), dmatrix(AMOUNTS))],
        "references": exported(fo) + exported(m) + exported(fo.distributions),
        "references-to-extras": exported(fo.lightgbm) + exported(fo.dask),
        "forecasters-with-models": forecasters(),
        "estimators-with-models": [
            regressor.fit(X, AMOUNTS),
            fo.XGBClassifier(objective=fo.Focal(), eval_metric=m.F1(), **SMALL).fit(X, TWO_CLASSES),
            fo.XGBClassifier(objective=fo.Softmax(), eval_metric=m.MCC(), **SMALL).fit(X, FOUR_CLASSES),
            fo.XGBClassifier(
                objective=fo.Ordinal(cuts=(-1, 0, 1), fit_cuts=True), eval_metric=m.QuadraticKappa(cuts="best"), **SMALL
            ).fit(X, FOUR_CLASSES, eval_set=[(X, FOUR_CLASSES)], verbose=False),
            fo.XGBRanker(objective=fo.LambdaRank(), eval_metric=m.NDCG(), **SMALL).fit(X, TWO_CLASSES, group=[24, 24]),
            fo.lightgbm.LGBMRegressor(objective=fo.Tweedie(power=1.2), **LEAFY).fit(X, AMOUNTS),
            fo.lightgbm.LGBMClassifier(objective=fo.Focal(), **LEAFY).fit(X, TWO_CLASSES),
            fo.lightgbm.LGBMRanker(objective=fo.LambdaRank(), **LEAFY).fit(X, TWO_CLASSES, group=[24, 24]),
        ],
        "searches-with-models": [GridSearchCV(regressor, grid, scoring=m.RMSE().scorer(), cv=2).fit(X, AMOUNTS)],
        "folds-with-models": fo.cv({"max_depth": 2}, dmatrix(AMOUNTS), 3, obj=fo.Gamma(), return_models=True)[1],
    }
    return {kind: [*values, *across().get(kind, [])] for kind, values in made.items()}


def save_models(folder, estimators):
    """A file for each way to store a link, in each format. Its name starts with the class that opens it."""
    problems = [(loss, AMOUNTS) for loss in (fo.Huber(), fo.Tweedie(), fo.Cox(), fo.AFT())]
    problems += [(fo.SquaredLogError(), AMOUNTS), (fo.AbsolutePercentageError(), AMOUNTS)]
    problems += [(fo.Focal(), TWO_CLASSES), (fo.LambdaRank(), TWO_CLASSES), (fo.Softmax(), FOUR_CLASSES)]
    several = [(fo.distributions.Normal(fit_spread=False), AMOUNTS), (special_functions(), AMOUNTS)]
    quantiles = [(fo.Quantile(alpha=(0.1, 0.9)), AMOUNTS)]
    for loss, y in problems + several * (XGBOOST >= (3, 1)) + quantiles * (XGBOOST >= (3, 4)):
        booster = fo.train({"max_depth": 2, "min_child_weight": 0}, dmatrix(y, None), 2, obj=loss)
        for extension in ("json", "ubj"):
            booster.save_model(folder / f"Booster-{type(loss).__name__}.{extension}")
    for loss, y in problems + several:
        dataset = fo.attach(lightgbm.Dataset(X, y), **results.ROW_DATA)
        booster = fo.lightgbm.train({"max_depth": 2, "min_data_in_leaf": 5, "verbose": -1}, dataset, 2, obj=loss)
        booster.save_model(folder / f"lightgbm-{type(loss).__name__}.txt")
    for model in (model for model in estimators if isinstance(model, xgb.XGBModel)):
        name = "distribution" if hasattr(model.objective, "fit_spread") else type(model.objective).__name__
        model.save_model(folder / f"{type(model).__name__}-{name}.json")


def save_pipelines(session, folder):
    from pyspark.ml import Pipeline

    regressor = fo.spark.SparkXGBRegressor(
        objective=overshoot(penalty=3.0), eval_metric=[m.MAE()], label_col="amount", prediction_col="expected", **SMALL
    )
    classifier = fo.spark.SparkXGBClassifier(
        objective=fo.Focal(gamma=0.5), eval_metric=["auc", m.F1()], label_col="flag", **SMALL
    )
    ranker = fo.spark.SparkXGBRanker(
        objective=fo.LambdaRank(),
        eval_metric=[m.NDCG()],
        label_col="flag",
        qid_col="qid",
        prediction_col="score",
        **SMALL,
    )
    pipeline = Pipeline(stages=[regressor, classifier, ranker])
    pipeline.save(str(folder / "estimators"))
    pipeline.fit(results.spark_frame(session)).save(str(folder / "models"))


def as_json(answer):
    return json.dumps(answer, default=lambda array: array.tolist()) + "\n"


def save_dicts(path, made):
    """Each JSON form, with what its value computes. Then models that hold one, as their libraries write them."""
    kinds = ("losses", "custom-losses", "metrics", "custom-metrics")
    values = [(kind, value) for kind in kinds for value in made[kind]]
    values += [("custom-losses", with_every_kind_of_parameter())]
    lines = [{"kind": kind, "dict": value.to_dict(), "answer": QUESTIONS[kind](value)} for kind, value in values]
    path.write_text("".join(map(as_json, lines)))
    loss, dataset = overshoot(penalty=3.0), fo.attach(lightgbm.Dataset(X, AMOUNTS), **results.ROW_DATA)
    fo.train({"max_depth": 1}, dmatrix(AMOUNTS), 1, obj=loss).save_model(path.with_name("model-with-loss.json"))
    model = fo.lightgbm.train({"max_depth": 1, "min_data_in_leaf": 5, "verbose": -1}, dataset, 1, obj=loss)
    model.save_model(path.with_name("model-with-loss.txt"))


def save_snippets(path):
    """The code in the manual of that same fastobj."""
    snippets = runpy.run_path(str(Path(fo.__file__).parents[1] / "tests" / "test_docs.py"))["SNIPPETS"]
    path.write_text(json.dumps(snippets, indent=1) + "\n")


def main(release):
    writer = f"python{sys.version_info.major}.{sys.version_info.minor}-xgboost{xgb.__version__}"
    folder = Path(__file__).parent / release / writer
    (folder / "models").mkdir(parents=True)  # fails if it exists: a fixture is never rewritten
    made = fixtures()
    for kind, objects in made.items():
        # A decorated function has lost its name to its definition, so only cloudpickle can store it.
        dumps = cloudpickle.dumps if kind.startswith("definitions") else pickle.dumps
        (folder / f"{kind}.pickle").write_bytes(dumps(objects))
        (folder / f"{kind}.jsonl").write_text("".join(as_json(QUESTIONS[kind](x)) for x in objects))

    if not (dicts := folder.with_name("dicts.jsonl")).exists():
        save_dicts(dicts, made)
    if not (snippets := folder.with_name("snippets.json")).exists():
        save_snippets(snippets)
    if not (unweighted := folder.with_name("without-weights.json")).exists():
        unweighted.write_text(as_json({repr(loss): results.of_loss(loss, False) for loss in across()["custom-losses"]}))

    save_models(folder / "models", made["estimators-with-models"] + made["forecasters-with-models"])
    answers = {path.name: results.of_saved_model(path) for path in sorted((folder / "models").iterdir())}
    (folder / "models.json").write_text(as_json(answers))

    session = runpy.run_path(str(Path(__file__).parent.parent / "helpers" / "spark_session.py"))["start"]()
    with tempfile.TemporaryDirectory() as pipelines:
        save_pipelines(session, Path(pipelines))
        (folder / "spark.json").write_text(as_json(results.of_saved_pipelines(session, Path(pipelines))))
        shutil.make_archive(str(folder / "spark"), "zip", pipelines)


if __name__ == "__main__":
    main(sys.argv[1])
