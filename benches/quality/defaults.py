"""How good the models are that default options give, on real tables and held-out rows.

It prints the figures of `docs/quantiles-and-distributions.md` and `docs/how-losses-learn.md`.
Name parts to run only those.
"""

import sys

import lightgbm
import numpy as np
import xgboost as xgb

import fastobj
import fastobj.lightgbm
from fastobj._model.description import describe
from fastobj._model.ranges import FINITE
from fastobj.metrics import RMSLE, Pinball
from tests.helpers import distribution_references as references
from tests.helpers.catalogue import DISTRIBUTIONS

from ..results import table
from .forecasts import AMOUNTS, COUNTS, SHARES, WITH_ZEROS, calibration, load

ROUNDS, N_SPLITS, LEVELS = 100, 5, (0.05, 0.5, 0.9, 0.99)
QUIET = {"verbose": -1, "num_threads": 1}


def splits(source, labels=FINITE):
    """75% to train on, and the rest to score. Other labels are left out."""
    X, y = load(*source)
    for seed in range(N_SPLITS):
        order = np.random.default_rng(seed).permutation(np.flatnonzero(labels.holds(y)))
        training, test = np.split(order, [len(order) * 3 // 4])
        yield X[training], y[training], X[test], y[test]


def by_xgboost(loss, X, y, new, **params):
    return fastobj.train({"nthread": 1, **params}, xgb.DMatrix(X, y), ROUNDS, obj=loss).predict(xgb.DMatrix(new))


def by_lightgbm(loss, X, y, new, **params):
    return fastobj.lightgbm.train(QUIET | params, lightgbm.Dataset(X, y), ROUNDS, obj=loss).predict(new)


def figures(values):
    return [f"{value:.2f}" for value in np.ravel(values)]


def squared_log():
    """RMSLE over that of the library's squared error on log1p(y)."""
    rows = []
    for source in AMOUNTS + WITH_ZEROS:
        errors = [
            [
                [RMSLE()(truth, fit(fastobj.SquaredLogError(link=link), X, y, new)) for link in (None, "identity")]
                + [RMSLE()(truth, np.expm1(fit(None, X, np.log1p(y), new)))]
                for fit in (by_xgboost, by_lightgbm)
            ]
            for X, y, new, truth in splits(source)
        ]
        means, zeros = np.mean(errors, axis=0), np.mean(load(*source)[1] == 0)
        rows.append([source[1], f"{zeros:.0%}", *figures(means[:, :2] / means[:, 2:])])
    return table(["", "Zeros", "XGBoost", "with the identity", "LightGBM", "with the identity"], rows)


def pinball():
    """Pinball loss over that of LightGBM's built-in, at a learning rate of 0.1."""
    rows = []
    for source in AMOUNTS:
        losses = np.zeros((len(LEVELS), 3))
        for X, y, new, truth in splits(source):
            for found, alpha in zip(losses, LEVELS, strict=True):
                loss = fastobj.Quantile(alpha=alpha)
                theirs = by_lightgbm(None, X, y, new, objective="quantile", alpha=alpha)
                predictions = by_xgboost(loss, X, y, new, eta=0.1), by_lightgbm(loss, X, y, new), theirs
                found += [Pinball(alpha=alpha)(truth, prediction) for prediction in predictions]
        rows.append([source[1], losses[:, :2] / losses[:, 2:]])
    rows.append(["Mean", np.mean([ratios for _, ratios in rows], axis=0)])
    cells = [[name, *(", ".join(figures(pair)) for pair in ratios)] for name, ratios in rows]
    return table(["", *(f"α = {alpha}" for alpha in LEVELS)], cells)


def quantile_coverage():
    """The share of labels at or below the 0.9 quantile."""
    rows, loss = [], fastobj.Quantile(alpha=0.9)
    fits = [(by_xgboost, loss), (by_xgboost, loss.replace(fit_shift=False)), (by_lightgbm, loss)]
    for source in AMOUNTS:
        shares = [[np.mean(truth <= fit(one, *data)) for fit, one in fits] for *data, truth in splits(source)]
        rows.append([source[1], f"{len(load(*source)[1]):,}", *map("{:.3f}".format, np.mean(shares, axis=0))])
    return table(["", "Rows", "XGBoost", "with `fit_shift=False`", "LightGBM"], rows)


def interval_coverage():
    """The lowest and highest coverage of 90% intervals over the tables, with ties split."""
    rows = []
    for loss in DISTRIBUTIONS:
        name, is_continuous = type(loss).__name__, references.is_continuous(loss)
        sources = {"Beta": SHARES, "ZeroInflatedGamma": WITH_ZEROS, "ZeroInflatedLogNormal": WITH_ZEROS}.get(
            name, AMOUNTS if is_continuous else COUNTS
        )
        plain = loss.replace(**{"fit_spread" if is_continuous else "hold_back": False})
        fits = [(by_xgboost, loss), (by_xgboost, plain), (by_lightgbm, loss)]
        shares = [
            np.mean(
                [
                    [calibration(loss, truth, fit(one, *data)) for fit, one in fits]
                    for *data, truth in splits(source, describe(loss).labels)
                ],
                axis=0,
            )
            for source in sources
        ]
        spans = (f"{column.min():.3f} to {column.max():.3f}" for column in np.transpose(shares))
        rows.append([f"`{name}`", str(len(sources)), *spans])
    return table(["", "Tables", "XGBoost", "with no rows held back", "LightGBM"], rows)


PARTS = {part.__name__: part for part in (squared_log, pinball, quantile_coverage, interval_coverage)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(PARTS[name](), end="\n\n", flush=True)
