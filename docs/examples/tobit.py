"""Demand from sales, when each shop can sell no more than it has in stock: a Tobit loss. The shops are simulated.

A sold-out day says only that demand was at least the stock. Squared error takes it for the demand, and learns too
little.
"""

import numpy as np
import xgboost as xgb
from scipy.special import log_ndtr

import fastobj


@fastobj.custom_loss(outputs={"mean": "identity", "std": "log"})
def tobit(y, mean, std, stock):
    z = (y - mean) / std
    return np.where(y >= stock, -log_ndtr(-z), np.log(std) + z**2 / 2)


def shops(count, seed):
    """Their sales, and the demand that nobody saw."""
    random = np.random.default_rng(seed)
    X, stock = random.uniform(-1, 1, (count, 4)), random.uniform(800, 1400, count)
    demand = random.normal(1000 + 250 * X[:, 0] + 150 * X[:, 1], 100 * np.exp(X[:, 2] / 2))
    return fastobj.attach(xgb.DMatrix(X, np.minimum(demand, stock)), stock=stock), demand


def main():
    (dtrain, _), (dvalid, _), (dtest, demand) = shops(20_000, 0), shops(5000, 1), shops(5000, 2)
    options = {"evals": [(dvalid, "valid")], "early_stopping_rounds": 20, "verbose_eval": False}

    def predicted(loss):
        model = fastobj.train({"max_depth": 3, "eta": 0.1}, dtrain, 1000, obj=loss, **options)
        return loss.predict(model[: model.best_iteration + 1].predict(dtest))

    (mean, std), plain = predicted(tobit()).T, predicted(fastobj.SquaredError())
    print(f"Sold out: {np.mean(dtest.get_label() < demand - 0.01):.2f}")
    print(f"Mean error of squared error: {np.mean(plain - demand):.1f}")
    print(f"Mean error of Tobit: {np.mean(mean - demand):.1f}")
    print(f"Demand inside Tobit's 90% intervals: {np.mean(np.abs(demand - mean) < 1.645 * std):.3f}")


if __name__ == "__main__":
    main()
