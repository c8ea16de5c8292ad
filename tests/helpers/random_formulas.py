"""Seeded formulas across rows, and the same functions run on pandas in float64."""

import contextlib
import functools
import inspect
import random
import sys
from unittest import mock

import numpy as np
import pandas as pd


class PandasGroups:
    """An array of pairs has an axis in front, for the partner. It is one longer than the rows, to be told apart."""

    def __init__(self, *ids):
        self._ids = pd.MultiIndex.from_arrays(ids).factorize()[0]

    def _reduced(self, x, name, **options):
        n_rows, x = len(self._ids), np.asarray(x, float)
        if x.shape[:1] == (n_rows + 1,):
            is_partner = np.append(self._ids, -1)[:, None] == self._ids
            x, is_partner = np.broadcast_arrays(x, is_partner[..., None] if x.ndim == 3 else is_partner)
            return getattr(np.ma.array(x, mask=~is_partner), name)(axis=0).filled()
        x = x if x.ndim else np.full(n_rows, x)
        return pd.DataFrame(x).groupby(self._ids).transform(name, **options).to_numpy().reshape(x.shape)

    def sum(self, x):
        return self._reduced(x, "sum")

    def mean(self, x):
        return self._reduced(x, "mean")

    def max(self, x):
        return self._reduced(x, "max")

    def min(self, x):
        return self._reduced(x, "min")

    def std(self, x):
        return self._reduced(x, "std", ddof=0)

    def size(self):
        return self.sum(1)

    def other(self, x):
        return np.concatenate([x, x[:1]])[:, None]

    def cumsum(self, x, order=None):
        rows = np.argsort(np.zeros(len(self._ids)) if order is None else order, kind="stable")
        table = pd.DataFrame(np.asarray(x, float)).iloc[rows]
        return table.groupby(self._ids[rows]).cumsum().sort_index().to_numpy().reshape(np.shape(x))


@contextlib.contextmanager
def weighing(weights):
    """In this block NumPy's sums over all rows count each row as often as its weight says."""
    plain = {name: getattr(np, name) for name in ("sum", "mean", "var", "std")}

    def weighted(name, x, axis=None, **options):
        is_in_formula = sys._getframe(1).f_globals["__name__"].startswith("tests.")
        if axis not in (None, 0) or np.shape(x)[:1] != weights.shape or not is_in_formula:
            return plain[name](x, axis=axis, **options)
        cells = np.broadcast_to(weights.reshape(-1, *[1] * (np.ndim(x) - 1)), np.shape(x)).astype(float)
        mean = np.average(x, axis, cells)
        variance = np.average((x - mean) ** 2, axis, cells)
        return {"sum": mean * cells.sum(axis), "mean": mean, "var": variance, "std": np.sqrt(variance)}[name]

    with mock.patch.multiple(np, **{name: functools.partial(weighted, name) for name in plain}):
        yield


def in_pandas(function, y, scores, row_data, weights=None, groups=("bag", "shop")):
    """Each row's value."""
    known = row_data | {name: PandasGroups(row_data[name]) for name in groups if name in row_data}
    known |= {"y": y.astype(float), "margin": scores.astype(float), "prediction": scores.astype(float)}
    with contextlib.nullcontext() if weights is None else weighing(weights):
        values = function(*(known[name] for name in inspect.signature(function).parameters if name in known))
    return np.broadcast_to(values, len(y))


def slope_along(total, margins, direction, step=1e-5):
    return (total(margins + step * direction) - total(margins - step * direction)) / (2 * step)


_OF_ONE = [np.tanh, np.sin, np.arcsinh, lambda x: x * x / 4, lambda x: np.logaddexp(0, x), lambda x: np.abs(x - 0.1)]
_OF_TWO = [
    np.add, np.subtract, np.multiply, lambda a, b: a / (1 + b * b), lambda a, b: np.where(a > 0.123, a, b / 2) + b,
    lambda a, b: np.maximum(a, b + 0.05),
]  # fmt: skip


def random_formula(seed, *, targets=False, pairs=True):
    """A function that makes the same choices whatever it is called with."""

    def formula(y, margin, cost, day, bag, shop):
        choose = random.Random(seed).choice
        weight = cost[:, None] if targets else cost

        def across(depth):
            groups, x = choose([bag, bag, shop]), part(depth - 1)
            sort = choose(
                ["sum", "mean", "std", "max", "size", "cumsum", "all", *["pairs"] * 2 * pairs, *["targets"] * targets]
            )
            if sort == "size":
                return x / (groups.size()[:, None] if targets else groups.size())
            if sort == "cumsum":
                return (
                    groups.cumsum(x, order=choose([day, -day, cost * cost, None])) / groups.std(y + 3 * x).clip(1) / 8
                )
            if sort == "all":
                return x + choose([np.mean, np.std, lambda x, axis: np.sum(x, axis) / 50])(x, choose([None, 0]))
            if sort == "targets":
                return x * choose([np.sum, np.mean, np.max])(x, axis=1, keepdims=True)
            if sort == "pairs":
                gap = choose(_OF_ONE)(groups.other(x) - choose([x, margin]))
                return choose([groups.sum, groups.mean, groups.max])(gap * (1 + (y > groups.other(y))) / 4)
            return np.tanh(groups.sum(x) / 9) if sort == "sum" else getattr(groups, sort)(x)

        def part(depth):
            if depth <= 0:
                return choose([margin, margin - y, margin * weight])
            other = choose([y, margin, weight, 0.7])
            return choose(_OF_TWO)(choose(_OF_ONE)(across(depth)), other if choose([0, 1]) else part(depth - 2))

        value = part(3)
        return np.sum(value * value, axis=1) if targets else value

    return formula
