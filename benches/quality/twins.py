"""Each loss that LightGBM has built in, beside that built-in, on real tables and held-out rows.

It prints the figures of `docs/lightgbm.md`. Name losses to run only those, and `quantized` for `use_quantized_grad`.
"""

import sys

import lightgbm
import numpy as np

import fastobj
import fastobj.lightgbm

from ..results import table
from .defaults import N_SPLITS, QUIET
from .forecasts import AMOUNTS, CLASSES, COUNTS, SHARES, WITH_ZEROS, load

ROUNDS = (10, 100)
QUERY_SIZE = 20
FOUR_AMOUNTS, FOUR_COUNTS = AMOUNTS[:4], [*COUNTS[:2], *COUNTS[3:]]
FOUR_OF_CLASSES = [*CLASSES, ("modeldata", "attrition", "JobRole")]


def standardised(y):
    return y / y.std()


def as_grades(y):
    return np.searchsorted(np.quantile(y, [0.5, 0.75, 0.9, 0.97]), y)


def as_they_are(y):
    return y


# Ours, the built-in's parameters, the tables, and what their labels become.
TWINS = {
    "SquaredError": (fastobj.SquaredError(), {"objective": "regression"}, FOUR_AMOUNTS, as_they_are),
    "AbsoluteError": (fastobj.AbsoluteError(), {"objective": "l1"}, FOUR_AMOUNTS, as_they_are),
    "Huber": (fastobj.Huber(delta=0.9), {"objective": "huber"}, FOUR_AMOUNTS, standardised),
    "Fair": (fastobj.Fair(), {"objective": "fair"}, FOUR_AMOUNTS, standardised),
    "Quantile, 0.5": (fastobj.Quantile(alpha=0.5), {"objective": "quantile", "alpha": 0.5}, FOUR_AMOUNTS, as_they_are),
    "Quantile, 0.9": (fastobj.Quantile(alpha=0.9), {"objective": "quantile", "alpha": 0.9}, FOUR_AMOUNTS, as_they_are),
    "AbsolutePercentageError": (fastobj.AbsolutePercentageError(), {"objective": "mape"}, FOUR_AMOUNTS, as_they_are),
    "Poisson": (fastobj.Poisson(), {"objective": "poisson"}, FOUR_COUNTS, as_they_are),
    "Gamma": (fastobj.Gamma(), {"objective": "gamma"}, FOUR_AMOUNTS, as_they_are),
    "Tweedie": (fastobj.Tweedie(), {"objective": "tweedie"}, WITH_ZEROS, as_they_are),
    "Logistic": (fastobj.Logistic(), {"objective": "binary"}, FOUR_AMOUNTS, lambda y: y > np.quantile(y, 0.8)),
    "Logistic, of shares": (
        fastobj.Logistic(), {"objective": "cross_entropy"}, [*SHARES, WITH_ZEROS[3]], as_they_are,
    ),
    "Softmax": (fastobj.Softmax(), {"objective": "multiclass"}, FOUR_OF_CLASSES, as_they_are),
    "LambdaRank": (fastobj.LambdaRank(), {"objective": "lambdarank"}, FOUR_AMOUNTS, as_grades),
}  # fmt: skip


def losses(ours, built_in, X, y, seed, params):
    """Ours and the built-in's, after each number of rounds. A ranking's queries are random sets of rows."""
    order = np.random.default_rng(seed).permutation(len(y))
    training, test = np.split(order, [len(y) * 3 // 4 // QUERY_SIZE * QUERY_SIZE])
    is_ranking = isinstance(ours, fastobj.LambdaRank)
    sizes = [QUERY_SIZE] * (len(training) // QUERY_SIZE) if is_ranking else None
    queries = {"row_data": {"qid": np.arange(len(test)) // QUERY_SIZE}} if is_ranking else {}
    if isinstance(ours, fastobj.Softmax):
        built_in = built_in | {"num_class": int(y.max()) + 1}

    def loss_of(objective, rounds):
        data = lightgbm.Dataset(X[training], y[training], group=sizes)
        model = fastobj.lightgbm.train(QUIET | params | objective, data, rounds)
        # The built-in MAPE has the identity link, and ours predicts amounts under either.
        is_relative = isinstance(ours, fastobj.AbsolutePercentageError)
        return ours.value(y[test], model.predict(X[test], raw_score=not is_relative), **queries)

    return [[loss_of(objective, rounds) for objective in ({"objective": ours}, built_in)] for rounds in ROUNDS]


def ratios(ours, built_in, sources, relabelled, params):
    """For each number of rounds, one for each table."""
    tables = [(X, relabelled(y)) for X, y in (load(*source) for source in sources)]
    found = np.mean(
        [[losses(ours, built_in, *one, seed, params) for one in tables] for seed in range(N_SPLITS)], axis=0
    )
    return (found[..., 0] / found[..., 1]).T


def main(names):
    params, rows = {"use_quantized_grad": "quantized" in names}, []
    for name in [name for name in TWINS if name.partition(",")[0] in names] or TWINS:
        cells = (", ".join(map("{:.2f}".format, found)) for found in ratios(*TWINS[name], params))
        rows.append([name, f"`{TWINS[name][1]['objective']}`", *cells])
    print(table(["Ours", "Built-in", *(f"{rounds} rounds" for rounds in ROUNDS)], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
