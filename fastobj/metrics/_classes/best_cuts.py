"""The exact search for the threshold, or the cuts, at which a metric of classes is highest.

The rows trace a curve, as in `fastobj_kernels.ordered.cutting`, and a cut is a point on it. A long curve is first known
only at the ends of buckets. Inside one it stays below the *corner* that it would reach if the bucket's highest grades
came first. So a bucket is sorted only if its corner beats the best point that is known.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastobj_kernels.ordered import cutting
from fastobj_kernels.ordered.cutting import Buckets, GradedRows
from fastobj_kernels.runtime.tasks import TaskRunner

from ..._data.cluster import Cluster

# Fewer rows are sorted at once.
_FEWEST_BUCKETED = 1 << 13
_ROWS_PER_BUCKET, _MOST_BUCKETS = 16, 4096
_SAMPLE_ROWS, _OUTLIERS = 1024, 4
# With no agreement at all, this still puts every row into the class of the mean label.
_LEAST_KAPPA = 1e-9

# From the points of a curve: the best value, the places of its cuts, and for each step whether its corner is better.
Rule = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]


class BestCuts(NamedTuple):
    """Each cut lies between two scores. Beyond the rows' own, they are infinite."""

    value: float
    below: np.ndarray
    above: np.ndarray

    def halfway(self, dtype: np.dtype) -> np.ndarray:
        """Numbers of the scores' type that the higher scores exceed, and the lower do not."""
        with np.errstate(invalid="ignore"):
            middles = (self.below / 2 + self.above / 2).astype(dtype)
        return np.where(middles < self.above, middles, self.below)


class _Steps(NamedTuple):
    """A step is a run of tied rows, or a whole bucket."""

    right: np.ndarray
    up: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    bucket: np.ndarray

    def taken(self, chosen: np.ndarray) -> "_Steps":
        return _Steps(*(column[chosen] for column in self))


def _ties_joined(scores: np.ndarray, right: np.ndarray, up: np.ndarray) -> _Steps:
    order = np.argsort(scores)[::-1]
    scores, right, up = scores[order].astype(np.float64, copy=False), right[order], up[order]
    if not (differs := scores[1:] != scores[:-1]).all():
        starts = np.flatnonzero(np.append(True, differs))
        scores, right, up = scores[starts], np.add.reduceat(right, starts), np.add.reduceat(up, starts)
    return _Steps(right, up, scores, scores, np.zeros(len(scores), np.int64))


def _sorted(rows: GradedRows, chosen: np.ndarray | slice, cluster: Cluster) -> _Steps:
    scores, grades = rows.scores[chosen], rows.grades[chosen].astype(np.float64)
    right, up = rows.highest - grades, grades - rows.lowest
    if rows.weights is not None:
        right, up = right * (weights := rows.weights[chosen]), up * weights
        if not weights.all():
            scores, right, up = (column[weights > 0] for column in (scores, right, up))
    own = _ties_joined(scores, right, up)
    if cluster.size == 1:
        return own
    return _ties_joined(*cluster.concatenate(np.column_stack([own.lowest, own.right, own.up])).T)


def _buckets_for(scores: np.ndarray, n_rows: int, cluster: Cluster) -> Buckets:
    sample = np.sort(scores[:: len(scores) // _SAMPLE_ROWS + 1])[_OUTLIERS:-_OUTLIERS]
    negated_bottom, top = cluster.max([-sample.min(initial=np.inf), sample.max(initial=-np.inf)]).tolist()
    count = min(n_rows // _ROWS_PER_BUCKET, _MOST_BUCKETS)
    return Buckets(top, (count - 2) / max(top + negated_bottom, 1e-200), count)


def _in_buckets(runner: TaskRunner, rows: GradedRows, buckets: Buckets, cluster: Cluster) -> _Steps:
    sums, ends = cutting.tally(runner, rows, buckets)
    (right, up), (negated_lowest, highest) = cluster.sum(sums).T, cluster.max(ends).T
    return _Steps(right, up, -negated_lowest, highest, np.arange(len(up))).taken(np.flatnonzero(highest > -np.inf))


def search(runner: TaskRunner, rows: GradedRows, cluster: Cluster, rule: Rule) -> BestCuts:
    """Over the rows of all workers, of which some must have a weight."""
    if (n_rows := int(cluster.sum([len(rows.scores)])[0])) < _FEWEST_BUCKETED:
        steps = _sorted(rows, slice(None), cluster)
    else:
        steps = _in_buckets(runner, rows, buckets := _buckets_for(rows.scores, n_rows, cluster), cluster)
    while True:
        value, places, may_gain = rule(*(np.append(0.0, np.cumsum(side)) for side in (steps.right, steps.up)))
        if not (to_sort := may_gain & (steps.lowest < steps.highest)).any():
            return BestCuts(value, np.append(steps.highest, -np.inf)[places], np.append(np.inf, steps.lowest)[places])
        finer = _sorted(rows, cutting.rows_in(runner, rows, buckets, steps.bucket[to_sort]), cluster)
        steps = _Steps(*map(np.append, steps.taken(~to_sort), finer))
        steps = steps.taken(np.argsort(-steps.highest, kind="stable"))


def of_two_classes(score: Callable[[np.ndarray], np.ndarray]) -> Rule:
    """`score` takes confusion matrices along a third axis, and must not fall when a row is put right."""

    def rule(false: np.ndarray, true: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        def at(false_so_far: np.ndarray, true_so_far: np.ndarray) -> np.ndarray:
            return score(np.array([[false[-1] - false_so_far, false_so_far], [true[-1] - true_so_far, true_so_far]]))

        best = (values := at(false, true)).argmax(keepdims=True)
        return values[best[0]], best, at(false[:-1], true[1:]) > values[best[0]]

    return rule


def of_kappa(class_weights: np.ndarray) -> Rule:
    """Quadratic kappa, for the grades 0, 1, ... with these total weights and the mean μ.

    Let the rows above the cut c, from c to c + 1, have the weight X and the weighted sum of grades Y. Then
    κ = 2 Σ (Y − μ X) / (Σ w y² + 2 Σ (c + ½ − μ) X), summed over the cuts. None beat κ if each of its own maximises
    Y − t X, for t = μ + κ (c + ½ − μ). That happens where the curve's upper hull has the slope t, and while those
    places beat κ, the step is repeated with theirs. This is Dinkelbach's method, which ends at the exact maximum.
    """
    grades = np.arange(len(class_weights))
    mean, squares = np.average(grades, weights=class_weights), (class_weights * grades**2).sum()
    distances = grades[:-1] + 0.5 - mean

    def rule(right: np.ndarray, up: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        weight = (right + up) / grades[-1]
        hull = cutting.upper_hull(right, up)
        with np.errstate(invalid="ignore", divide="ignore"):
            falls = -np.diff(up[hull]) / np.diff(weight[hull])

        def cut_for(kappa: float) -> tuple[float, np.ndarray, np.ndarray]:
            slopes = mean + max(kappa, _LEAST_KAPPA) * distances
            places = hull[np.searchsorted(falls, -slopes)]
            gain = (up[places] - mean * weight[places]).sum()
            return 2 * gain / (squares + 2 * (distances * weight[places]).sum()), places, slopes

        kappa, places, slopes = cut_for(0.0)
        while (better := cut_for(kappa))[0] > kappa:
            kappa, places, slopes = better
        _, touching, slopes = better
        # A corner is compared with the tangents at the cuts on both its sides.
        heights, corners = up[touching] - slopes * weight[touching], (right[:-1] + up[1:]) / grades[-1]
        next_cut = np.searchsorted(-touching, -np.arange(len(corners)))
        sides = np.maximum(next_cut - 1, 0), np.minimum(next_cut, len(slopes) - 1)
        return kappa, places, np.logical_or(*(up[1:] - slopes[cut] * corners > heights[cut] for cut in sides))

    return rule
