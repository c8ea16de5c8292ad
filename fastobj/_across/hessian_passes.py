"""The passes over the rows with which a `RunningHessian` measures the last step, and writes the Hessian."""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from .._data.groups import By
from .._data.rows import Rows
from .._graph.algebra import ONE, ZERO, add, apply, divide, multiply, subtract, where
from .._graph.nodes import Node, node, number
from .._model.objective import Objective
from . import crossings
from .computations import Computation
from .formula import WEIGHTS, is_weighted
from .tile_stages import Epilogue
from .unrolling import SCORES, cell


def _parameter(name: str, output: int) -> Node:
    return node("parameter", "float32", value=(name, output))


class HessianPasses(NamedTuple):
    # Remembers the margins and the gradient. For each output it sums a, d·Δg, Σ share·d² and Σ a·d².
    measuring: Computation
    measuring_as_epilogue: Epilogue
    summing_hessians: Computation
    scaling: Computation


@cache
def passes_for(with_units: tuple[bool, ...], has_shares: bool, is_curved: bool) -> HessianPasses:
    share = cell("the shares") if has_shares else ONE
    margins, gradients, curvatures, measures, hessians, factors = [], [], [], [], [], []
    for k, has_units in enumerate(with_units):
        margin, gradient = cell(SCORES, k), cell("the gradient", k)
        own = cell("the own curvature", k) if is_curved else ZERO
        step, change = subtract(margin, cell("the last margins", k)), subtract(gradient, cell("the last gradient", k))
        square = multiply(step, step)
        measures += [own, multiply(step, change), multiply(share, square), multiply(own, square)]
        hessian = add(multiply(_parameter("even", k), share), multiply(_parameter("own", k), own))
        # A logarithm or a logit takes no step longer than the haste, which is 1 at the usual rate.
        pull = multiply(_parameter("pull", k), apply("absolute", gradient))
        hessians.append(hessian if has_units else where(apply("greater", pull, hessian), pull, hessian))
        margins.append(margin)
        gradients.append(gradient)
        curvatures += [own] if is_curved else []
        factors.append(_parameter("factor", k))
    paces = [_parameter("paced", k) for k in range(len(with_units))]
    scaled = [*map(multiply, paces, gradients), *map(multiply, factors, hessians)]
    epilogue = Epilogue((*gradients, *curvatures), (*margins, *gradients), tuple(measures))
    return HessianPasses(
        Computation(epilogue.written, measures), epilogue, Computation([], hessians), Computation(scaled)
    )


@cache
def _sharing(keys: tuple[By, ...]) -> Computation:
    weight = cell(WEIGHTS)
    means = [crossings.mean(weight, by) for by in keys or [None]]
    return Computation([multiply(number(0.5), add(weight, divide(reduce(add, means), number(len(means)))))])


def shares_of(objective: Objective, rows: Rows) -> np.ndarray | None:
    """They add up to the total weight. A row with no weight of its own still moves the loss of its group's others."""
    if not is_weighted(rows):
        return None
    if not objective.kind.coupling.of_rows:
        return rows.weights
    shares = np.empty(len(rows.labels), np.float32)
    _sharing(tuple(rows.groupings)).run(objective, rows, {WEIGHTS: rows.weights}, {}, [shares])
    return shares
