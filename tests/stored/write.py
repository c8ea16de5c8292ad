"""Store a fixture of every kind, and what it computes, with the fastobj that is on the path.

Run it once for each release, on the oldest and the newest XGBoost:

    PYTHONPATH=<release>:<release>/kernels python tests/stored/write.py <version>
"""

import json
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import xgboost as xgb
from results import AMOUNTS, FOUR_CLASSES, QUESTIONS, TWO_CLASSES, X, dmatrix
from scipy import special
from scipy.special import expit
from sklearn.model_selection import GridSearchCV

import fastobj as fo
from fastobj import metrics as m


@fo.custom_loss(link="log", labels=(0, None), intercept=0.25)
def overshoot(y, margin, cost, *, penalty=5.0):
    r = np.exp(margin) - y
    return np.where(r > 0, penalty * cost, 1.0) * r**2


@fo.custom_loss(hessian="secant")
def tilted(y, margin, *, slope=3.0):
    return np.maximum(slope * (margin - y), y - margin)


@fo.custom_loss(link="logit", hessian=lambda y, margin: expit(margin) * (1 + y))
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
        smooth + logarithms + kinks + np.where(chosen, np.expm1(r), -expit(r)) + np.sqrt(1 + r * r) + y**margin + chosen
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


@fo.custom_metric(name="hits", maximize=True)
def within(y, prediction, cost, *, share=0.1):
    return cost * (np.abs(prediction - y) <= share * np.abs(y))


@fo.jit
def decorated(predt, dtrain):
    return np.tanh(predt - dtrain.get_label()), np.ones_like(predt)


def exported(module):
    return [getattr(module, name) for name in module.__all__ if name not in ("distributions", "metrics")]


def losses():
    classes = [cls for cls in exported(fo) if isinstance(cls, type) and issubclass(cls, fo.Loss) and cls is not fo.Loss]
    return [cls() for cls in classes + exported(fo.distributions)] + [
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
    ]


def fixtures():
    small = {"n_estimators": 3, "max_depth": 2}
    leafy = small | {"min_child_samples": 5, "verbose": -1}
    regressor = fo.XGBRegressor(objective=fo.Tweedie(power=1.2), eval_metric=m.MAE(), **small)
    grid = {"objective": [fo.Gamma(), fo.Huber(delta=2)]}
    return {
        "losses": losses(),
        "metrics": [cls(risk=True) if cls is m.Concordance else cls() for cls in exported(m)]
        + [m.Pinball(alpha=(0.2, 0.8)), m.TweedieDeviance(power=3), m.F1(threshold=0.4), m.MCC(threshold=0.6)]
        + [fo.Huber().metric(), fo.Focal().metric(m.LogLoss(), m.F1()), fo.Softmax().metric(m.MultiLogLoss())],
        "custom-losses": [
            overshoot(penalty=3.0),
            tilted(n_threads=1),
            own_hessian(),
            every_operation(),
            special_functions(),
            softmax_cost(),
        ],
        "custom-metrics": [within(share=0.5), overshoot().metric(within(share=0.5))],
        "custom-losses-with-code": [branching()],
        "definitions-with-code": [tilted, within],
        "scorers": [m.R2().scorer(), fo.Gamma().metric().scorer()],
        "jit": [fo.jit(np.tanh)],
        "jit-with-code": [decorated],
        "reports": [fo.check(lambda p, d: (d.get_label() - p, np.ones_like(p)), dmatrix(AMOUNTS))],
        "references": exported(fo) + exported(m) + exported(fo.distributions),
        "estimators-with-models": [
            regressor.fit(X, AMOUNTS),
            fo.XGBClassifier(objective=fo.Focal(), eval_metric=m.F1(), **small).fit(X, TWO_CLASSES),
            fo.XGBClassifier(objective=fo.Softmax(), eval_metric=m.MCC(), **small).fit(X, FOUR_CLASSES),
            fo.XGBRanker(objective=fo.LambdaRank(), eval_metric=m.NDCG(), **small).fit(X, TWO_CLASSES, group=[24, 24]),
            fo.lightgbm.LGBMRegressor(objective=fo.Tweedie(power=1.2), **leafy).fit(X, AMOUNTS),
            fo.lightgbm.LGBMClassifier(objective=fo.Focal(), **leafy).fit(X, TWO_CLASSES),
            fo.lightgbm.LGBMRanker(objective=fo.LambdaRank(), **leafy).fit(X, TWO_CLASSES, group=[24, 24]),
        ],
        "searches-with-models": [GridSearchCV(regressor, grid, scoring=m.RMSE().scorer(), cv=2).fit(X, AMOUNTS)],
        "folds-with-models": fo.cv({"max_depth": 2}, dmatrix(AMOUNTS), 3, obj=fo.Gamma(), return_models=True)[1],
    }


def main(release):
    writer = f"python{sys.version_info.major}.{sys.version_info.minor}-xgboost{xgb.__version__}"
    folder = Path(__file__).parent / release / writer
    folder.mkdir(parents=True)  # fails if it exists: a fixture is never rewritten
    for kind, objects in fixtures().items():
        # A decorated function has lost its name to its definition, so only cloudpickle can store it.
        dumps = cloudpickle.dumps if kind.startswith("definitions") else pickle.dumps
        (folder / f"{kind}.pickle").write_bytes(dumps(objects))
        answers = [json.dumps(QUESTIONS[kind](x), default=lambda array: array.tolist()) for x in objects]
        (folder / f"{kind}.jsonl").write_text("\n".join(answers) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
