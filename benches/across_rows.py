"""How well the Hessian of a loss across rows trains, on real tables. It prints the table of `docs/hessians.md`.

The rule is held against the best constant Hessian, which a search finds by looking at the held-out rows.
"""

import sys

import numpy as np
import xgboost as xgb

import fastobj
from fastobj._fitting.coupled import Trials
from fastobj._model.description import describe
from fastobj._passes.reading import read_dataset
from tests.helpers.across_rows import PARAMS, PROBLEMS, ROUNDS, held_out_loss

from .results import table

SIZES = (1, 100_000)
# The search tries constants a factor of 2 apart, until so many on both sides of the best are worse.
_PATIENCE = 3


def with_best_constant(loss, training, test):
    """From the same start, and with the same noise if the loss needs any."""
    dtrain, objective = training.matrix(), describe(loss)
    rows = read_dataset(objective, dtrain)
    start = objective.start(rows)
    trials = Trials(objective, rows.at(start))
    noise = trials.needed_noise(trials.rows.scores)
    noise = 0 if noise is None else noise
    usual = loss.grad_hess(training.y, trials.rows.scores + noise, row_data=training.columns)[1].mean()
    dtrain.set_base_margin(trials.rows.scores)

    def loss_with(power):
        def callback(margins, _):
            gradient = trials.gradient(margins + noise)
            if gradient is None or not np.abs(gradient).max() < 1e15 * usual * 2.0**power:
                raise FloatingPointError
            return gradient / (usual * 2.0**power), np.ones_like(gradient)

        try:
            model = xgb.train(PARAMS | {"base_score": 0}, dtrain, ROUNDS, obj=callback)
            margins = model.predict(xgb.DMatrix(test.X), output_margin=True) + start
            return loss.value(test.y, margins, row_data=test.columns)
        except (FloatingPointError, ValueError):
            return np.inf

    found = {0: loss_with(0)}
    while untried := {min(found, key=found.get) + step for step in range(-_PATIENCE, _PATIENCE + 1)} - found.keys():
        found |= {power: loss_with(power) for power in untried}
    return min(found.values())


def ratios(problem, size):
    """Held-out loss over that of the best constant, and over that of the nearest built-in."""
    whole = problem.table()
    training, test = (whole.sized(size) if problem.has_sizes else whole).halves()
    # Labels that must be 0 or 1 keep their size, and the loss takes it instead.
    loss = problem.loss if problem.has_sizes else size * problem.loss
    ours = held_out_loss(loss, test, fastobj.train(PARAMS, training.matrix(), ROUNDS, obj=loss))
    params = PARAMS | {"objective": problem.built_in}
    built_in = problem.built_in and held_out_loss(loss, test, xgb.train(params, training.matrix(), ROUNDS))
    return ours / with_best_constant(loss, training, test), built_in and ours / built_in


def main(parts):
    rows, everything = [], []
    for name, problem in PROBLEMS.items():
        if not parts or any(part in name for part in parts):
            (small, built_in), (large, _) = (ratios(problem, size) for size in SIZES)
            everything += [small, large]
            rows.append([name, f"{small:.2f}", f"{large:.2f}", f"{built_in:.2f}" if built_in else ""])
    print(table(["Loss", "× best constant, labels of size 1", "Of size 100,000", "× nearest built-in"], rows))
    print(f"\nThe median is {np.median(everything):.3f}.")


if __name__ == "__main__":
    main(sys.argv[1:])
