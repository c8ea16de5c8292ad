"""A fraud model trained on what its mistakes cost, from formula to saved model. The payments are simulated.

A missed fraud loses its amount, and every review costs a fee.
"""

import tempfile
from pathlib import Path

import numpy as np
import xgboost as xgb
from scipy.special import expit

import fastobj

FEE = 15.0


def bounded_curvature(y, margin, amount, *, fee):
    """The exact Hessian changes sign at p = 1/2. This is the least multiple of p(1 - p) that lies above it."""
    p = expit(margin)
    return np.abs(fee - y * amount) * p * (1 - p)


@fastobj.custom_loss(link="logit", labels=(0, 1), hessian=bounded_curvature, intercept=0.0)
def expected_cost(y, margin, amount, *, fee=FEE):
    review = expit(margin)
    return review * fee + (1 - review) * y * amount


@fastobj.custom_metric
def cost(y, prediction, amount, *, fee=FEE):
    return np.where(prediction > 0.5, fee, y * amount)


def payments(count, seed):
    random = np.random.default_rng(seed)
    signals, amount = random.normal(size=(count, 4)), random.lognormal(4, 1.3, count)
    fraud = random.random(count) < expit(-4.5 + 1.6 * signals[:, 0] + signals[:, 1] * signals[:, 2])
    return fastobj.attach(xgb.DMatrix(np.column_stack([signals, amount]), fraud), amount=amount)


def main():
    dtrain, dvalid, dtest = payments(100_000, 0), payments(30_000, 1), payments(30_000, 2)
    print(fastobj.check(expected_cost(), dtrain, loss=expected_cost))

    options = {"evals": [(dvalid, "valid")], "early_stopping_rounds": 20, "verbose_eval": False}
    params, costs = {"max_depth": 4, "eta": 0.1}, {}
    for loss in (fastobj.Logistic(), expected_cost()):
        model = fastobj.train(params, dtrain, 500, obj=loss, custom_metric=cost(), **options)
        with tempfile.TemporaryDirectory() as folder:
            # The file holds the link and the start value, so serving needs XGBoost alone.
            model[: model.best_iteration + 1].save_model(Path(folder, "fraud.json"))
            scores = xgb.Booster(model_file=Path(folder, "fraud.json")).predict(dtest)
        costs[loss] = cost()(scores, dtest)[1]

    print(f"Cost per payment with no reviews: {cost()(np.zeros(dtest.num_row()), dtest)[1]:.2f}")
    for loss, value in costs.items():
        print(f"Cost per payment, reviewing scores above 0.5 from {loss}: {value:.2f}")


if __name__ == "__main__":
    main()
