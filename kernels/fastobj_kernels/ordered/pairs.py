"""LambdaRank's gradient and Hessian, from every pair of a query's rows of which one is among its top k.

For places i < j with scores s_i >= s_j, let x = e^(s_j - s_i), and D be what swapping the two does to the metric,
over s_i - s_j + 0.01 unless all the query's scores are equal. The pair pulls its better row up and its worse row down
by D x / (1 + x) if they are in the right order, else by D / (1 + x), and adds D x / (1 + x)² to both Hessians.
With S twice the sum of the pulls, the whole query is then scaled by log2(1 + S) / S.

No pair takes an exponential: x for i is x for i + 1 times e^(s_(i+1) - s_i). No factor is above 1, so scores may be
any distance apart.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..deferred import once
from ..runtime.memory import after, doubles_at, floats_at
from ..runtime.tasks import Doubles, Floats, Integers, Kernel, TaskRunner, is_given, weight_of
from ..scalar import ONE, ZERO, Formula, at_least, finite_log1p, inlined, saturating_exp, single
from . import sorting
from .packs import LANES, filled, lane_numbers, load, magnitude, store, total, where
from .queries import discounts
from .segments import Segments
from .sorting import row_of, sorted_items

_SCORE_GAP = single(0.01)
# XGBoost's floor under a pair's curvature. It also keeps x clear of slow subnormals.
_LEAST_ODDS = single(1e-16)
# The top rows' sums over so many others stay in float32, and then join a float64 total.
_STRETCH = 1024
_N_PLANES = 7


class Ranked(NamedTuple):
    """A query's rows by falling score, in planes with room for a last pack."""

    scores: Floats
    gains: Floats
    # e^(s_j - s_(j-1)) down to the first row below the top, and from there on e^(s_j - that row's score).
    ratios: Floats
    # What the metric makes of each place.
    worth: Floats
    inverse_ranks: Floats
    grad: Floats
    hess: Floats


# A metric is two functions. One prepares a query, and may return a factor for all its pairs. The other gives the
# change that swapping place i with each of a pack of places would make, from the differences of their gains.


@inlined
def _prepare_nothing(ranked: Ranked, n_rows: int) -> float:
    return 1.0


@inlined
def _swap_in_pairs(ranked: Ranked, discounts: Floats, i: int, first: int, gaps: Any) -> Any:
    return where(magnitude(gaps) > 0, filled(ONE), 0)


@inlined
def _swap_in_ndcg(ranked: Ranked, discounts: Floats, i: int, first: int, gaps: Any) -> Any:
    return magnitude(gaps) * (discounts[i] - load(discounts, first))


@inlined
def _prepare_map(ranked: Ranked, n_rows: int) -> float:
    """A place's worth is hits / rank, less the sum of 1 / rank over the hits so far."""
    hits = inverse_ranks_of_hits = 0.0
    for place in range(n_rows):
        inverse_rank = 1 / (place + 1)
        hits += ranked.gains[place]
        inverse_ranks_of_hits += ranked.gains[place] * inverse_rank
        ranked.worth[place], ranked.inverse_ranks[place] = hits * inverse_rank - inverse_ranks_of_hits, inverse_rank
    return 1 / max(hits, 1.0)


@inlined
def _swap_in_map(ranked: Ranked, discounts: Floats, i: int, first: int, gaps: Any) -> Any:
    """A relevant row that moves up to i is one more hit there."""
    moved_up = (ONE - ranked.gains[i]) * (ranked.inverse_ranks[i] - load(ranked.inverse_ranks, first))
    return magnitude(gaps * (ranked.worth[i] - load(ranked.worth, first) + moved_up))


METRICS = {
    "ndcg": (_prepare_nothing, _swap_in_ndcg),
    "map": (_prepare_map, _swap_in_map),
    "pairwise": (_prepare_nothing, _swap_in_pairs),
}


@inlined
def _lay_out(ranked: Ranked, items: Integers, scores: Floats, gains: Floats, n_rows: int, n_top: int) -> None:
    # The spare lanes must hold numbers, although they count for nothing.
    for plane in (ranked.gains, ranked.ratios, ranked.worth, ranked.inverse_ranks):
        store(plane, n_rows, ZERO)
    store(ranked.scores, n_rows, scores[row_of(items[n_rows - 1])])
    previous = scores[row_of(items[0])]
    for place in range(n_rows):
        row = row_of(items[place])
        ranked.scores[place], ranked.gains[place], ranked.ratios[place] = (
            scores[row],
            gains[row],
            scores[row] - previous,
        )
        previous = scores[row] if place <= n_top else previous
    for first in range(0, n_rows, LANES):
        store(ranked.ratios, first, at_least(saturating_exp(load(ranked.ratios, first)), filled(_LEAST_ODDS)))


def _summing_pairs(swap: Formula) -> Formula:
    @inlined
    def sum_pairs(
        ranked: Ranked, discounts: Floats, n_rows: int, n_top: int, top_packs: Floats, top_sums: Doubles
    ) -> float:
        """Returns the sum of the pulls. What a row gets as the higher of its pairs goes to `top_sums`."""
        all_equal = ranked.scores[0] == ranked.scores[n_rows - 1]
        least_distance, all_pulls = ONE if all_equal else _SCORE_GAP, 0.0
        for i in range(2 * n_top):
            top_sums[i] = 0.0
        for stretch in range(0, n_rows, _STRETCH):
            for i in range(2 * n_top):
                store(top_packs, LANES * i, ZERO)
            for first in range(stretch, min(stretch + _STRETCH, n_rows), LANES):
                places, scores, gains = lane_numbers() + first, load(ranked.scores, first), load(ranked.gains, first)
                odds = where(places > n_top, load(ranked.ratios, first), 1)
                grad = hess = pulls = filled(ZERO)
                for i in range(min(n_top, first + LANES - 1) - 1, -1, -1):
                    is_lower = places > i
                    odds = where(is_lower, at_least(odds * ranked.ratios[i + 1], filled(_LEAST_ODDS)), 1)
                    gaps, both = ranked.gains[i] - gains, 1 + odds
                    distance = magnitude(ranked.scores[i] - scores) + least_distance
                    change = where(is_lower & (places < n_rows), swap(ranked, discounts, i, first, gaps), 0)
                    shared = change / (both * both * distance)
                    half_curvature = shared * odds
                    pull = where(gaps > 0, half_curvature, 0 - shared) * both
                    grad, hess, pulls = grad + pull, hess + half_curvature, pulls + magnitude(pull)
                    store(top_packs, 2 * LANES * i, load(top_packs, 2 * LANES * i) - pull)
                    store(top_packs, 2 * LANES * i + LANES, load(top_packs, 2 * LANES * i + LANES) + half_curvature)
                store(ranked.grad, first, grad)
                store(ranked.hess, first, hess)
                all_pulls += total(pulls)
            for i in range(2 * n_top):
                top_sums[i] += total(load(top_packs, LANES * i))
        return all_pulls

    return sum_pairs


@once
def _kernel(metric: str) -> Kernel:
    prepare, sum_pairs = METRICS[metric][0], _summing_pairs(METRICS[metric][1])

    def lambdas(
        first: int,
        last: int,
        work: int,
        sort: int,
        starts: Integers,
        scores: Floats,
        gains: Floats,
        weights: Floats,
        factor: float,
        hessian_factor: float,
        query_factors: Doubles,
        k: int,
        discounts: Floats,
        pitch: int,
        sort_bytes: int,
        grad: Floats,
        hess: Floats,
    ) -> None:
        planes = floats_at(work + sort_bytes)
        ranked = Ranked(
            planes, after(planes, pitch), after(planes, 2 * pitch), after(planes, 3 * pitch),
            after(planes, 4 * pitch), after(planes, 5 * pitch), after(planes, 6 * pitch),
        )  # fmt: skip
        top_packs = after(planes, _N_PLANES * pitch)
        top_sums = doubles_at(work + sort_bytes + 4 * (_N_PLANES * pitch + 2 * LANES * k))
        for query in range(first, last):
            start, n_rows = starts[query], starts[query + 1] - starts[query]
            query_factor = query_factors[query] if is_given(query_factors) else 1.0
            if n_rows <= 1 or query_factor == 0:
                for row in range(start, start + n_rows):
                    grad[row] = hess[row] = ZERO
                continue
            n_top = min(k, n_rows - 1)
            items = sorted_items(sort, after(scores, start), n_rows, work)
            _lay_out(ranked, items, after(scores, start), after(gains, start), n_rows, n_top)
            query_factor *= prepare(ranked, n_rows)
            strength = 2 * query_factor * sum_pairs(ranked, discounts, n_rows, n_top, top_packs, top_sums)
            scale = factor * query_factor * (finite_log1p(strength) / (np.log(2.0) * strength) if strength > 0 else 1.0)
            for place in range(n_top):
                ranked.grad[place] += top_sums[2 * place]
                ranked.hess[place] += top_sums[2 * place + 1]
            for place in range(n_rows):
                row = start + row_of(items[place])
                weight = scale * weight_of(weights, row)
                grad[row], hess[row] = weight * ranked.grad[place], hessian_factor * weight * ranked.hess[place]

    return Kernel(lambdas)


def count(n_rows: int, k: int | None) -> int:
    """The pairs in a query of so many rows."""
    n_top = min(k or n_rows, n_rows)
    return n_top * n_rows - n_top * (n_top + 1) // 2


def write_lambdas(
    runner: TaskRunner,
    metric: str,
    k: int | None,
    queries: Segments,
    scores: np.ndarray,
    gains: np.ndarray,
    weights: Any,
    factors: tuple[float, float],
    query_factors: np.ndarray | None,
    outputs: Sequence[np.ndarray],
) -> None:
    """`query_factors` multiply the change in the metric; the rows' weights multiply the results.

    So does the first of `factors`, and the second multiplies the Hessian alone.
    """
    depth = min(k or queries.longest, queries.longest)
    # An odd number of cache lines, so that the planes do not share cache sets.
    pitch = ((queries.longest // LANES + 2) | 1) * LANES
    sort_bytes = sorting.work_bytes(queries.longest)
    runner.run(
        _kernel(metric), queries.cuts, sorting.sorter(), queries.starts, scores, gains, weights, *factors,
        query_factors, depth, discounts(queries.longest, np.float32), pitch, sort_bytes, *outputs,
        work_bytes=sort_bytes + 4 * _N_PLANES * pitch + depth * 2 * (4 * LANES + 8), work=depth * queries.n_rows,
    )  # fmt: skip
