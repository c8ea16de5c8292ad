"""The search for the constant margins with the least loss, and the check that training can leave them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.arrays import by_output, width
from .._data.rows import Rows
from .._model.links import Task
from .._model.objective import Objective
from . import minima, starts, valleys
from .surfaces import AnyKind, Surface
from .trials import NOISE, sample_of, totals_of

# Of a unit. Margins are float32.
_SETTLED = 1e-6
# Of the pull at a plain start, the share that the same rows must have at the best constant.
_LEAST_PULL = 0.3


def best_constant(surface: Surface, candidates: Sequence[np.ndarray], **of_valleys: Any) -> np.ndarray:
    """Downhill from the best candidates. It is the first of them if the loss falls for ever.

    It takes bad rows for margins gone too far, so the loss's value there must be asked for, to raise for them.
    The further arguments are for outputs that are searched together.
    """
    if surface.are_apart:
        return _along_each(surface, np.array(candidates))
    return valleys.lowest(surface, candidates, **of_valleys)


def _along_each(surface: Surface, candidates: np.ndarray) -> np.ndarray:
    usual, units = candidates[0], surface.units
    reach = starts.reach_of(surface.objective.link, surface.rows, usual)

    def descended(start: np.ndarray) -> np.ndarray:
        if units is None:
            first_step = np.maximum(np.abs(start), 1e-6) * (0.25 if surface.is_convex else 1e-4)
            return minima.descend(surface.slopes, start, first_step, reach)
        found = minima.descend(surface.slopes, start, NOISE * units, reach, _SETTLED * NOISE * units)
        # A slope that has only faded away is no minimum.
        way = np.where(np.abs(found - start) > NOISE * units, np.sign(found - start), 0)
        return np.where(surface.slopes(found + way * units) == 0, np.nan, found) if way.any() else found

    if surface.is_convex:
        return np.where(np.isnan(found := descended(usual)), usual, found)
    among = minima.valleys_among(np.clip(candidates, *reach), lambda margins: surface.heights(margins, True))
    best, *others = map(descended, among)
    for other in others:
        depths = [np.where(np.isnan(one), np.inf, surface.heights(np.nan_to_num(one))) for one in (best, other)]
        best = np.where((depths[1] < depths[0]) | np.isnan(best), other, best)
    if not np.isnan(best).any():
        return best
    return np.where(np.isnan(best), np.where(np.isfinite(surface.heights(usual)), usual, among[0]), best)


def _median(rows: Rows, data: np.ndarray) -> np.ndarray:
    """For each output, the constant that meets the middle row of a sample."""
    seen = sample_of(rows)
    targets = by_output(data[seen]) - (0 if rows.offset is None else by_output(rows.offset[seen]))
    targets, weights = rows.cluster.concatenate(targets), rows.cluster.concatenate(rows.weights[seen])
    medians = np.quantile(targets, 0.5, axis=0, method="inverted_cdf", weights=weights if np.ptp(weights) else None)
    return medians + np.zeros(width(rows.scores))


def _plain_starts(objective: Objective, rows: Rows) -> Iterator[np.ndarray]:
    """Where a person would start a loss with one link: at the usual label, or the margin 0 if that has no units."""
    link, offset, zeros = objective.link, starts.mean_offset(rows), np.zeros(width(rows.scores))
    ruler = objective.kind.rulers[0] if link.name == "identity" else ""
    if link.name == "identity":
        yield _median(rows, rows.columns.get(ruler, rows.labels))
    elif link.task is not Task.MULTICLASS:
        yield link.invert(starts.label_means(objective, replace(rows, offset=None))[0]) - offset
    if link.name != "log" and not ruler:
        yield zeros - offset


def with_a_slope(surface: AnyKind, best: np.ndarray, plain: Iterable[np.ndarray], *, apart: bool) -> np.ndarray:
    """`best`, unless the loss is flat there. Each plain start may replace it in turn. NaN in one keeps that output.

    A bounded loss can be least where no row pulls, so that training would never leave. The rows that pull away from
    it at a plain start must do so here too. Where the loss is convex, each of them pulls harder here.
    """
    for other in plain:
        other = np.where(np.isnan(other), best, other)
        way, seen = (other - best).astype(np.float32), sample_of(surface.rows)
        if not way.any():
            continue
        pulls = []
        for margins in (best, other):
            if (gradient := surface.gradient(margins)) is None:
                break
            gradient = by_output(gradient)[seen]
            along = gradient * -np.sign(way) if apart else (gradient * -way / np.abs(way).max()).sum(axis=1)
            pulls.append(np.maximum(along, 0))
        else:
            there, here = totals_of(surface.rows, pulls[1]), totals_of(surface.rows, np.minimum(*pulls))
            best = np.where(here < _LEAST_PULL * there, other, best)
    return best


def of_a_formula(objective: Objective, rows: Rows, best: np.ndarray, surface: AnyKind | None = None) -> np.ndarray:
    """The start of a user's formula with one link, given its best constant."""
    surface = surface or AnyKind(objective, rows)
    is_level = objective.link.task is Task.REGRESSION and not surface.pulls(best)
    start = with_a_slope(surface, best, _plain_starts(objective, rows), apart=objective.kind.averages_targets)
    if not is_level or surface.pulls(start):
        return start
    # A clipped loss can be level from some label on.
    quantiles = starts.margin_quantiles(objective.link, rows, len(start))
    return next(filter(surface.pulls, sorted(quantiles, key=lambda margins: np.abs(margins - start).sum())), start)


def of_any_kind(surface: AnyKind, candidates: Sequence[np.ndarray]) -> np.ndarray:
    """The start of a loss across rows, or of a sum. It is 0 if no shift changes the loss."""
    objective, rows, usual = surface.objective, surface.rows, candidates[0]
    if surface.ignores_shifts(usual):
        return np.zeros_like(usual)
    surface.break_ties(usual)
    if objective.outputs.names:
        return best_constant(surface, candidates, reach=(np.full(len(usual), -np.inf), np.full(len(usual), np.inf)))
    reach = tuple(np.broadcast_to(end, len(usual)) for end in starts.reach_of(objective.link, rows, usual))
    best = best_constant(surface, candidates, reach=reach)
    if surface.gradient(best) is None:
        objective.value(rows.at(best))  # which raises with the cause
    return of_a_formula(objective, rows, best, surface)
