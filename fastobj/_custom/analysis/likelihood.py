"""The family that `custom_loss(distribution=)` names, and the check that the formula is its likelihood."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._graph import algebra
from ..._model import scipy_families
from ..._model.links import Family, Link
from ..._model.ranges import Range
from ..recording import Recording, is_number

_N_TRIALS, _FEWEST_COMPARED = 40, 20
# The margins that are tried, and how far each is then moved.
_MARGINS, _MOVE = (-1.5, 2.5), 0.3
_SIZES = np.geomspace(0.02, 30, 12)
_STANDARD_LABELS = np.concatenate([-_SIZES, _SIZES, [0.3, 0.6, 0.9]])
_COUNTS = np.array([-5, -2, -1, 0, 1, 2, 3, 5, 8, 13, 21, 50])
# Less likely labels are left out, since a formula may clip there.
_LEAST_LOG_DENSITY = -12
# It allows for constants in float32, and for the small number that keeps a logarithm finite.
_TOLERANCE = 2e-3


def family_of(recording: Recording, name: str, links: Mapping[str, Link]) -> Family:
    """A parameter of the family that is no output may be one of the function's."""
    allowed = scipy_families.parameters_of(name)
    given = {key: value for key, value in recording.parameters.items() if is_number(value)}
    constants = {key: float(given[key]) for key in allowed if key in given}
    if links.keys() - {*allowed} or {*scipy_families.shapes_of(name)} - links.keys() - constants.keys():
        raise ValueError(
            f"{recording.name}: scipy.stats.{name} has the parameters {allowed}, and the outputs are {list(links)}. "
            "Give each output the name of one. Any other, but for loc and scale, must be a keyword-only parameter"
        )
    if recording.is_coupled or recording.columns:
        raise ValueError(
            f"{recording.name}: the likelihood of scipy.stats.{name} reads one label and its outputs, and no other "
            "data. Leave distribution= out. For an exposure use loss.with_offset, and for a weight the rows' own"
        )
    family = scipy_families.family_of(name, links, constants)
    _require_likelihood(recording, name, family)
    return family


def _log_density(forecast: Any, y: np.ndarray) -> np.ndarray:
    return forecast.logpmf(y) if hasattr(forecast.dist, "pmf") else forecast.logpdf(y)


def _require_likelihood(recording: Recording, name: str, family: Family) -> None:
    """The two may differ by a term in y alone. So each is taken at two sets of outputs, and the changes must agree."""
    random, shape = np.random.default_rng(0), (_N_TRIALS, len(family.links))
    margins = random.uniform(*_MARGINS, shape)
    pair = margins, margins + random.uniform(-_MOVE, _MOVE, shape)
    with np.errstate(all="ignore"):
        forecasts = [*map(family.forecast, pair)]
        given = forecasts[0].kwds
        standard = _COUNTS if scipy_families.is_of_counts(name) else _STANDARD_LABELS
        y = given.get("loc", 0) + given.get("scale", 1) * standard[:, None] + np.zeros(_N_TRIALS)
        first, second = (-_log_density(forecast, y) for forecast in forecasts)
        own_first, own_second = (_formula_at(recording, one, y) for one in pair)
        lowest, highest = forecasts[1].support()
        is_likely = np.isfinite(first) & (first < -_LEAST_LOG_DENSITY)
        is_compared = is_likely & (second < -2 * _LEAST_LOG_DENSITY)
        differs = is_compared & ~np.isclose(own_second - own_first, second - first, _TOLERANCE, _TOLERANCE)
    title = f"{recording.name} is not the negative log-likelihood of scipy.stats.{name}"
    if differs.any():
        row, trial = np.argwhere(differs)[0]
        before, after = (_shown(forecast.kwds, trial) for forecast in forecasts)
        raise ValueError(
            f"{title}. At y={y[row, trial]:.3g}, from {before} to {after}, it changes by "
            f"{(own_second - own_first)[row, trial]:.4g}, and SciPy's by {(second - first)[row, trial]:.4g}. Only "
            "terms without an output may be left out"
        )
    if (is_likely & ((y < lowest) | (y > highest)) & np.isfinite(own_second)).any():
        raise ValueError(
            f"{title}: it is finite for a label that its outputs rule out, so training would move the edge past the "
            "labels. Keep the edge fixed, as by leaving loc out of the outputs"
        )
    if is_compared.sum() < _FEWEST_COMPARED:
        raise ValueError(f"{title}: hardly any outputs are valid parameters of that family. Check their links")


def _shown(parameters: dict[str, Any], trial: int) -> str:
    return ", ".join(f"{key}={value[trial]:.3g}" for key, value in parameters.items() if np.ndim(value))


def _formula_at(recording: Recording, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
    given = {score.value: column for score, column in zip(recording.scores, margins.T, strict=True)}
    return algebra.evaluate(recording.formulas[:1], recording.parameters | given | {"y": y})[0] + np.zeros(y.shape)


def labels_of(name: str, family: Family, given: Range) -> Range:
    """The user's range, within those ends of the family's that no output moves."""
    with np.errstate(all="ignore"):
        margins = np.random.default_rng(0).uniform(*_MARGINS, (_N_TRIALS, len(family.links)))
        lows, highs = (np.unique(end[~np.isnan(end)]) for end in map(np.ravel, family.forecast(margins).support()))
    low, high = lows.item() if len(lows) == 1 else -math.inf, highs.item() if len(highs) == 1 else math.inf
    return Range(max(low, given.low), min(high, given.high), whole=scipy_families.is_of_counts(name))
