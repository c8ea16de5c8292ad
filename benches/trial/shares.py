"""A formula's *share*: its held-out gain over a constant with no options, divided by that of its best rival.

The rivals are the nearest built-in, and the same gradient with each of six constant Hessians from each of two starts.
Every contender is scored at its best round. So 1 is level with the best of thirteen, and 0 is a constant model.
"""

import warnings
from typing import NamedTuple

import lightgbm
import numpy as np
import xgboost

import fastobj
import fastobj.lightgbm
from fastobj._model.description import describe
from fastobj._model.objective import new_pair
from fastobj._passes.reading import read_dataset

from .tables import halves

ROUNDS, SCORED_EVERY = 150, 15
# The rivals' mean steps, in standard deviations of the labels or in units of a logarithm.
_STEPS = 3.0 ** np.arange(-3, 3)


class Problem(NamedTuple):
    loss: fastobj.Loss
    # A name in `tables.LABELS`.
    labels: str


class InXGBoost:
    params = {"max_depth": 4, "eta": 0.1, "nthread": 1}
    built_in = {
        "identity": "reg:squarederror", "log": "count:poisson", "logit": "binary:logistic", "softmax": "multi:softprob",
    }  # fmt: skip

    def dataset(self, part):
        return fastobj.attach(xgboost.DMatrix(part.X, part.y), **part.columns)

    def by_default(self, loss, part, rounds=ROUNDS, earlier=None):
        return fastobj.train(self.params, self.dataset(part), rounds, obj=loss, xgb_model=earlier)

    def by_built_in(self, link, part, n_outputs):
        params = self.params | {"objective": self.built_in[link]} | ({"num_class": n_outputs} if n_outputs > 1 else {})
        return xgboost.train(params, self.dataset(part), ROUNDS)

    def from_zero(self, callback, part, n_outputs):
        params = self.params | {"base_score": 0, "num_target": n_outputs}
        return xgboost.train(params, self.dataset(part), ROUNDS, obj=callback)

    def margins(self, model, X):
        """Of the whole model first, and then of shorter ones."""
        rows, ends = xgboost.DMatrix(X), range(model.num_boosted_rounds(), 0, -SCORED_EVERY)
        return (model.predict(rows, output_margin=True, iteration_range=(0, end)) for end in ends)


class InLightGBM:
    params = {"max_depth": 4, "num_leaves": 16, "num_threads": 1, "verbose": -1}
    built_in = {"identity": "regression", "log": "poisson", "logit": "binary", "softmax": "multiclass"}

    def dataset(self, part):
        return fastobj.attach(lightgbm.Dataset(part.X, part.y), **part.columns)

    def by_default(self, loss, part, rounds=ROUNDS, earlier=None):
        return fastobj.lightgbm.train(self.params, self.dataset(part), rounds, obj=loss, init_model=earlier)

    def by_built_in(self, link, part, n_outputs):
        params = self.params | {"objective": self.built_in[link], "num_class": n_outputs}
        return lightgbm.train(params, self.dataset(part), ROUNDS)

    def from_zero(self, callback, part, n_outputs):
        return lightgbm.train(self.params | {"objective": callback, "num_class": n_outputs}, self.dataset(part), ROUNDS)

    def margins(self, model, X):
        ends = range(model.current_iteration(), 0, -SCORED_EVERY)
        return (model.predict(X, raw_score=True, num_iteration=end) for end in ends)


LIBRARIES = {"XGBoost": InXGBoost(), "LightGBM": InLightGBM()}


def scored(loss, part, margins):
    """Infinite where the loss is not defined."""
    try:
        return loss.value(part.y, margins, row_data=part.columns)
    except ValueError:
        return np.inf


def _at_constant(loss, part, start):
    return scored(loss, part, np.tile(start, (len(part.y), 1)))


def _at_best_round(library, loss, model, test, start=0.0):
    return min((scored(loss, test, margins + start) for margins in library.margins(model, test.X)), default=np.inf)


def _starts(loss, training):
    """A plain one, and the best that a grid finds. Named outputs have no plain one, and take the loss's own."""
    y, link = training.y, describe(loss).link
    if link.outputs.names:
        return [loss.intercept(y, row_data=training.columns)]
    if link.name == "softmax":
        counts = np.bincount(y.astype(int))
        return [np.zeros(len(counts)), np.log(counts / len(y))]
    plain = {"identity": np.median(y), "log": np.log(abs(y.mean()) + 1e-30), "logit": 0.0}[link.name]
    grid = np.quantile(y, np.linspace(0.02, 0.98, 25)) if link.is_identity else plain + np.linspace(-3, 3, 25)
    return np.array([[plain], [min(grid, key=lambda constant: _at_constant(loss, training, constant))]])


def _with_constant_hessians(library, loss, training, start):
    """A model for each of the steps that trains. Margins that are all equal get some noise, as a correlation needs."""
    objective, dataset, shape = describe(loss), InXGBoost().dataset(training), (len(training.y), len(start))
    units = np.array([training.y.std() if part.is_identity else 1.0 for part in objective.link.parts])
    noise, pair = 0.1 * units * np.random.default_rng(0).normal(size=shape), new_pair(np.empty(shape).squeeze().shape)

    def gradient(trees):
        margins = start + (trees.reshape(shape) if np.ptp(trees) else noise)
        objective.kind.write_derivatives(objective, read_dataset(objective, dataset, margins), pair)
        return pair.arrays[0].astype(float)

    for step in _STEPS:
        try:
            usual = np.abs(gradient(np.zeros(shape))).mean(axis=0)
            factor, ones = step * units / np.where(usual > 0, usual, 1), np.ones_like(pair.arrays[0])
            yield library.from_zero(lambda trees, _: (factor * gradient(trees), ones), training, len(start))  # noqa: B023
        except (ValueError, lightgbm.basic.LightGBMError):
            pass


def constant_and_rival(library, problem, table):
    """The held-out loss of the better constant, and that of the best rival."""
    (training, test), loss, link = halves(table, problem.labels), problem.loss, describe(problem.loss).link
    starts, found = _starts(loss, training), [np.inf]
    if not link.outputs.names:
        found.append(_at_best_round(library, loss, library.by_built_in(link.name, training, len(starts[0])), test))
    for start in starts:
        models = _with_constant_hessians(library, loss, training, start)
        found += [_at_best_round(library, loss, model, test, start) for model in models]
    return min(_at_constant(loss, test, start) for start in starts), min(found)


def by_default(library, problem, table):
    """The held-out loss with no options. It is infinite if training is refused."""
    training, test = halves(table, problem.labels)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _at_best_round(library, problem.loss, library.by_default(problem.loss, training), test)
    except ValueError:
        return np.inf


def share(ours, constant, rival):
    """NaN if no rival beats the constant, since there is then nothing to learn."""
    return max((constant - ours) / (constant - rival), 0.0) if rival < constant else np.nan


def share_of(library, problem, table):
    return share(by_default(library, problem, table), *constant_and_rival(library, problem, table))
