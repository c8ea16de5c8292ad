"""Losses of times that may be censored."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastobj_kernels.formulas import survival

from .._data import columns, groups
from .._data.arrays import as_columns, as_floats
from .._data.cluster import ALONE
from .._data.groups import By, Grouping, GroupSource, checked_key
from .._data.rows import Bounds
from .._kinds.failure_times import FailureTimes
from .._kinds.partial_likelihood import PartialLikelihood
from .._model.description import describe
from .._model.links import LogLink
from .._model.objective import Objective
from .._model.outputs import OneOutput
from .._model.ranges import NONZERO, Range
from .._passes import times
from .._passes.reading import read_arrays
from .base import Loss

_OF_TIMES: dict[str, Any] = {"link": LogLink(OneOutput()), "labels": NONZERO, "label_hint": times.SIGNED_TIMES}


class Cox(Loss):
    """The negative log partial likelihood. Predicts the hazard ratio. A negative label is a censored time.

    `ties` is `"efron"` or `"breslow"`, and `by` gives strata, each with its own baseline hazard. Weights enter the
    risk sets. `value` is the mean over the deaths, as XGBoost's `cox-nloglik` is.
    `entry` names a per-row column: a row is at risk only after that time, as with late entry or start and stop rows.

    Hessian: the exact diagonal, with a floor of |g|/20 where training would otherwise diverge.
    """

    ties: Literal["efron", "breslow"] = "efron"
    by: By | None = None
    entry: str | None = None

    _rare = ("entry",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("ties", ("efron", "breslow"))
        self._set(by=checked_key(self._name, self.by, optional=True))
        if self.entry is not None and not (isinstance(self.entry, str) and self.entry):
            raise TypeError(
                f"Cox: entry takes the name of a per-row column, got {self.entry!r:.60}. Give the values with "
                "fastobj.attach(dmatrix, name=values), or as row_data="
            )

    def _describe(self) -> Objective:
        return self._objective(
            self._likelihood(),
            grouping=Grouping(self.by),
            columns=(self.entry,) if self.entry else (),
            bounds=Bounds.IF_GIVEN,
            is_risk=True,
            **_OF_TIMES,
        )

    def _likelihood(self) -> PartialLikelihood:
        return PartialLikelihood(efron=self.ties == "efron", entry=self.entry, has_strata=self.by is not None)

    def survival(
        self,
        margin: ArrayLike,
        times: ArrayLike,
        *,
        y_train: ArrayLike,
        margin_train: ArrayLike,
        sample_weight_train: ArrayLike | None = None,
        row_data: Any = None,
        row_data_train: Any = None,
    ) -> np.ndarray:
        """The chance of outliving each time, exp(−H(t) eᵐ), with a row for each margin and a column for each time.

        H is the baseline hazard of the training rows: Breslow's estimate, with Efron's correction if that is `ties`.
        Margins come from `predict(..., output_margin=True)`. Strata and an offset are read from `row_data` and
        `row_data_train`, and the entry times from the latter.
        """
        objective = describe(self)
        training = read_arrays(objective, y_train, margin_train, sample_weight_train, row_data_train)
        with ALONE.failing_together(self):
            margins, asked = _column(margin, "margin"), _column(times, "times")
            if not (len(training.labels) and np.isfinite(margins).all() and (asked >= 0).all()):
                raise ValueError("survival needs training rows, finite margins, and times >= 0")
            if objective.offset is not None:
                margins = margins + columns.select_offset(row_data, objective.offset, len(margins))
            peers = self._peers(row_data, len(margins), row_data_train, len(training.labels))
        strata, of_rows = np.unique(peers, return_inverse=True)
        log_hazards = self._likelihood().log_baselines(objective, training, asked, strata)[of_rows]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(log_hazards + margins[:, None]))

    def _peers(self, row_data: Any, n_rows: int, row_data_train: Any, n_training: int) -> np.ndarray:
        """For each new row, the first training row of its stratum."""
        if self.by is None:
            return np.zeros(n_rows, int)
        known, new = (
            GroupSource(row_data_train).names(self.by, n_training),
            GroupSource(row_data).names(self.by, n_rows),
        )
        groups.as_integers(new, f"the group {self.by!r}")  # for its checks
        kind = None if known.dtype.kind == new.dtype.kind else object
        numbers = groups.numbers_of(groups.named_by(np.concatenate([known, new], dtype=kind), "the group"))
        peers = np.unique(numbers, return_index=True)[1][numbers[n_training:]]
        if (is_unknown := peers >= n_training).any():
            row = int(is_unknown.argmax())
            raise ValueError(f"the stratum {new[row]!s} in row {row} has no training rows, and so no baseline hazard")
        return peers


def _column(values: ArrayLike, what: str) -> np.ndarray:
    column = as_columns(np.atleast_1d(as_floats(values, what)), what)
    if column.ndim != 1:
        raise ValueError(f"{what} must be one column, got the shape {column.shape}")
    return column


class AFT(Loss):
    """The accelerated failure time model, ln T = m + scale·Z, as XGBoost's `survival:aft`. Predicts the time eᵐ.

    Z is `"normal"`, `"logistic"` or `"extreme"`. The loss is −ln of T's density, or of its chance to lie between the
    bounds. Labels are a DMatrix's lower and upper bounds, times that are negative if censored, or on arrays two
    columns of bounds.

    Hessian: exact, but far from the label at least |g| over the distance to it, so that no step passes the label.
    """

    distribution: Literal["normal", "logistic", "extreme"] = "normal"
    scale: float = 1.0

    _ranges = {"scale": Range(1e-3, 1e3)}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("distribution", survival.DISTRIBUTIONS)

    def _describe(self) -> Objective:
        return self._objective(
            FailureTimes(self.distribution, self.scale),
            bounds=Bounds.IF_GIVEN,
            is_risk=False,
            **_OF_TIMES,
        )
