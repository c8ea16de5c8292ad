"""Metrics of a whole predictive distribution."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastobj_kernels.formulas import forecasts
from fastobj_kernels.formulas.squared import label_term
from fastobj_kernels.ordered import frozen
from fastobj_kernels.scalar import Formula

from .._data import unrounded
from .._data.arrays import as_floats, ratio
from .._data.rows import Rows
from .._model.description import describe
from .._model.links import Link
from .._model.objective import Objective
from .._model.outputs import AnyOutputs
from .._model.ranges import FINITE, STRICT_PROBABILITY
from .._model.zero_inflated import ZeroInflated
from .._passes import ordered
from .._passes.reading import is_dataset_call, read_arrays, read_dataset
from .._passes.sweep import JointSweep, Sweep
from .._passes.threads import run_on
from ._base import Metric
from ._description import MetricDescription

# SciPy's names of the parameters that a family's kernels take: the centre or the size, the spread, and any third.
_PARAMETERS: dict[Any, tuple[str, ...]] = {
    "norm": ("loc", "scale"),
    "t": ("loc", "scale", "df"),
    "lognorm": ("scale", "s"),
    "gamma": ("scale", "a"),
}
_FURTHEST = np.finfo(np.float32).max


class _OfForecast(Metric):
    """The weighted mean of a score for each row. Its predictions are a frozen distribution, or a loss's margins."""

    # By SciPy's name of the family.
    _of_frozen: ClassVar[dict[Any, Formula]]

    def _describe(self) -> MetricDescription:
        return self._description_with(outputs=AnyOutputs(), score_noun="margin", takes_forecast=True)

    def _require_fit(self, loss: Objective) -> None:
        if not loss.link.family:
            raise ValueError(
                f"{self} needs a loss from fastobj.distributions, or a custom_loss with distribution=, and "
                f"{loss.title} is neither"
            )

    def _split_call(self, link: Link) -> None:
        return None

    def _call_after_link(self, link: Link, first: Any, second: Any, sample_weight: Any, row_data: Any) -> Any:
        description = describe(self)
        on_dataset = is_dataset_call(description, second, sample_weight, row_data)
        given, family = first if on_dataset else second, link.family
        if not family and not hasattr(given, "cdf"):
            raise ValueError(
                f"{self} scores a distribution. Give it loss.distribution(margins), or train with a loss from "
                "fastobj.distributions: in one of fastobj's entry points, or with loss.metric(metric)"
            )
        margins = given if family else None
        if on_dataset:
            rows = read_dataset(description, second, margins)
        else:
            rows = read_arrays(description, first, margins, sample_weight, row_data)
            rows.unrounded = unrounded.of(rows, first)
        formula = family.scores.get(self._name) if family else None
        # Only no rows at all come without outputs.
        if formula is not None and rows.scores.ndim == 2 and rows.unrounded is None:
            weight, total = JointSweep(description, rows, FINITE).sums(formula, self._formula_arguments())[:, 0]
        else:
            weight = Sweep(description, rows, FINITE).sums(label_term)[0, 0]  # which finds bad rows
            with rows.cluster.failing_together(self):
                forecast = family.forecast(rows.scores) if family and len(rows.labels) else given
                total = self._total(forecast, rows) if len(rows.labels) else 0.0
            total = rows.cluster.sum([total])[0]
        value = float(ratio(total, weight))
        return (description.name, value) if on_dataset else value

    def _formula_arguments(self) -> list[float]:
        return []

    def _total_by_kernel(self, forecast: Any, rows: Rows) -> float:
        """NaN leaves it to SciPy: another family, parameters in another form than a loss gives, or a bad row."""
        base, zeros = (
            (forecast.base, forecast.zero_probability) if isinstance(forecast, ZeroInflated) else (forecast, None)
        )
        family = getattr(getattr(base, "dist", None), "name", None)
        names = _PARAMETERS.get(family)
        if names is None or base.args or base.kwds.keys() != {*names} or (zeros is not None and names[0] == "loc"):
            return math.nan
        given = [base.kwds[name] for name in names] + ([] if zeros is None else [zeros])
        if rows.labels.ndim != 1 or any(np.shape(column) != rows.labels.shape for column in given):
            return math.nan
        columns: list[Any] = [*(np.ascontiguousarray(column, np.float64) for column in given), None][:3]
        if rows.unrounded is not None and names[0] == "loc":  # the kernel sees the rounded label
            columns[0] = columns[0] - (rows.unrounded.labels - rows.labels)
        runner, weights = ordered.runner_for(describe(self), rows), ordered.weights_of(rows)
        level = self._formula_arguments() or [0.0, 0.0]
        return frozen.total(runner, self._of_frozen[family], rows.labels, weights, columns, level)

    def _total(self, forecast: Any, rows: Rows) -> float:
        if math.isfinite(total := self._total_by_kernel(forecast, rows)):
            return total
        lowest = forecast.support()[0]  # NaN where the parameters are unsound
        shape = np.shape(lowest)
        if rows.labels.ndim != 1 or shape not in ((), rows.labels.shape):
            raise ValueError(f"shapes disagree: labels {rows.labels.shape}, the distribution {shape}")
        scores = self._scores(forecast, (rows.unrounded or rows).labels.astype(np.float64))
        if not (finite := np.isfinite(scores) & ~np.isnan(lowest)).all():
            row = int(np.argmin(finite))
            raise ValueError(f"the value is not finite in row {row} (label {rows.labels[row]!s})")
        return float((scores * rows.weights).sum())

    def _scores(self, forecast: Any, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class CRPS(_OfForecast):
    """The continuous ranked probability score: the mean of ∫(F(x) − [x ≥ y])² dx, in the label's units."""

    _of_frozen = {
        "norm": forecasts.frozen_normal_crps,
        "t": forecasts.frozen_student_crps,
        "lognorm": forecasts.frozen_amount_crps,
        "gamma": forecasts.frozen_gamma_crps,
    }

    def _scores(self, forecast: Any, y: np.ndarray) -> np.ndarray:
        from . import _crps  # on first use, as SciPy is slow to import

        return _crps.scores(forecast, y)


class Coverage(_OfForecast):
    """The share of labels inside the distribution's `interval(level)`, ends included. Early stopping passes it over.

    It also takes the intervals themselves, as a lower and an upper bound for each row, and a model of two quantiles.
    """

    level: float = 0.9

    maximize = True
    _ranges = {"level": STRICT_PROBABILITY}
    _of_frozen = {
        "norm": forecasts.frozen_normal_covers,
        "t": forecasts.frozen_student_covers,
        "lognorm": forecasts.frozen_amount_covers,
        "gamma": forecasts.frozen_gamma_covers,
    }

    def _describe(self) -> MetricDescription:
        return replace(super()._describe(), target=self.level)

    def _require_fit(self, loss: Objective) -> None:
        if loss.outputs.levels:
            self._columns_among(loss.outputs.levels)
        else:
            super()._require_fit(loss)

    def _columns_among(self, levels: tuple[float, ...]) -> list[int]:
        """The columns of the two quantiles that bound the interval."""
        pairs = enumerate(np.searchsorted(levels[:-1], np.add(levels, self.level * (1 - 1e-9))).tolist())
        found = [[low, high] for low, high in pairs if math.isclose(levels[high] - levels[low], self.level)]
        if not found:
            raise ValueError(f"{self}: no two of the quantiles {levels} lie that far apart. Give it their level=")
        return min(found, key=lambda pair: abs(levels[pair[0]] + levels[pair[1]] - 1))

    def _call_after_link(self, link: Link, first: Any, second: Any, sample_weight: Any, row_data: Any) -> Any:
        description = describe(self)
        on_dataset = is_dataset_call(description, second, sample_weight, row_data)
        given = first if on_dataset else second
        if link.family or hasattr(given, "cdf"):
            return super()._call_after_link(link, first, second, sample_weight, row_data)
        bounds = as_floats(given, f"{self}: the bounds")
        if levels := link.outputs.levels:
            bounds = link.apply(bounds.reshape(-1, len(levels)), run_on(None))[:, self._columns_among(levels)]
        if bounds.shape[1:] != (2,):
            raise ValueError(
                f"{self} scores a distribution, or bounds of the shape (rows, 2), and got the shape {bounds.shape}. "
                "Give it loss.distribution(margins), or train with a loss from fastobj.distributions or two quantiles"
            )
        bounds = np.clip(bounds, -_FURTHEST, _FURTHEST)  # an interval may be open on one side
        if on_dataset:
            return description.name, self._of_bounds(read_dataset(description, second, bounds))
        rows = read_arrays(description, first, bounds, sample_weight, row_data)
        share = self._of_bounds(rows)  # which finds bad rows
        if math.isnan(share) or not link.is_identity or (wide := unrounded.of(rows, first, given)) is None:
            return share
        is_inside = (wide.scores[:, 0] <= wide.labels) & (wide.labels <= wide.scores[:, 1])
        return float(np.average(is_inside, weights=rows.weights.astype(np.float64)))

    def _of_bounds(self, rows: Rows) -> float:
        if rows.scores.ndim == 1:  # only no rows at all come without outputs
            return math.nan
        with rows.cluster.failing_together(self):
            if rows.labels.ndim != 1:
                raise ValueError(f"shapes disagree: labels {rows.labels.shape}, bounds {rows.scores.shape}")
            if (is_crossed := rows.scores[:, 0] > rows.scores[:, 1]).any():
                raise ValueError(
                    f"the bounds {rows.scores[is_crossed.argmax()]} in row {is_crossed.argmax()} are crossed. If they "
                    "are a distribution's margins, give loss.distribution(margins)"
                )
        sweep = JointSweep(replace(describe(self), score_noun="bound"), rows, FINITE)
        weight, total = sweep.sums(forecasts.bounds_cover)[:, 0]
        return float(ratio(total, weight))

    def _formula_arguments(self) -> list[float]:
        from statistics import NormalDist  # on first use, as it is slow to import

        tail = (1 - self.level) / 2
        return [tail, -NormalDist().inv_cdf(tail)]

    def _scores(self, forecast: Any, y: np.ndarray) -> np.ndarray:
        """By the distribution function, which is many times faster than its inverse."""
        up_to = forecast.cdf(y)
        before = forecast.cdf(np.ceil(y) - 1) if hasattr(forecast, "pmf") else forecast.cdf(np.nextafter(y, -np.inf))
        inside = (up_to >= (1 - self.level) / 2) & (before < (1 + self.level) / 2)
        return np.where(np.isnan(up_to), np.nan, inside)
