"""Calls an objective at chosen margins, as XGBoost would, and vets what comes back."""

import inspect
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xgboost

from .._adapters.attaching import attach
from .._core.description import describe
from .._core.objective import Pair
from .._core.reading import read_dataset
from .._data.arrays import shape_of
from .._data.columns import attached_to
from .._losses.base import Loss

# Where XGBoost starts a custom objective.
DEFAULT_MARGIN = 0.5


class Fault(Exception):
    """A problem that leaves nothing else to examine."""


def argument_names(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


class Probe:
    def __init__(self, objective: Callable[..., Any], dtrain: xgboost.DMatrix, n_outputs: int | None) -> None:
        self.objective, self.dtrain = objective, dtrain
        n_rows, labels = dtrain.num_row(), dtrain.get_label()
        if labels.size == 0:
            raise ValueError("check: the DMatrix has no labels")
        self.labels = labels.reshape(shape_of(n_rows, labels.size // n_rows)).astype(np.float64)
        self.weights = dtrain.get_weight() if dtrain.get_weight().size == n_rows else None
        self.ours = objective if isinstance(objective, Loss) else None
        names = argument_names(objective)
        self._labels_first = not self.ours and len(names) > 1 and (
            names[0] in ("y_true", "y", "labels", "label", "target") and names[1] not in ("dtrain", "dmatrix", "data")
            or names[1] in ("y_pred", "margin")
        )  # fmt: skip
        self.shape = self.labels.shape if n_outputs is None else shape_of(n_rows, n_outputs)
        self.start: Any = DEFAULT_MARGIN

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """One value a row, or one a cell, ready to combine with the margins."""
        return values[:, None] if values.ndim < len(self.shape) else values

    def begin(self, infer_classes: bool) -> None:
        """Find the shape of the margins, and make the first round's call."""
        if self.ours:
            described = describe(self.ours)
            try:
                self.start = described.intercept(read_dataset(described, self.dtrain))
            except ValueError as error:
                raise Fault(str(error)) from error
            self.shape = shape_of(len(self.labels), len(self.start))
        try:
            self.finite(self.start)
        except Fault as fault:
            classes = np.unique(self.labels)
            if (
                self.ours
                or not infer_classes
                or fault.__cause__ is None
                or not np.array_equal(classes, np.arange(len(classes)))
            ):
                raise
            self.shape = (len(self.labels), max(len(classes), 2))
            try:
                self(self.start)
            except Fault:
                raise fault from None
            self.finite(self.start)

    def __call__(self, margins: Any, dtrain: xgboost.DMatrix | None = None) -> Pair:
        """Copies in float64, shaped like the margins."""
        dtrain, predt = dtrain or self.dtrain, np.full(self.shape, margins, np.float32)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                result = self._call(predt, dtrain)
        except Exception as error:
            raise Fault(f"The call failed on margins of shape {self.shape}: {type(error).__name__}: {error}") from error
        if not (
            isinstance(result, tuple | list) and len(result) == 2 and all(isinstance(x, np.ndarray) for x in result)
        ):
            raise Fault("Wrong shape: the result must be a pair (grad, hess) of NumPy arrays.")
        for name, array in zip(("gradient", "Hessian"), result, strict=True):
            if array.shape not in (self.shape, (predt.size,), (predt.size, 1)):
                raise Fault(f"Wrong shape: the {name} is {array.shape}, but the margins are {self.shape}.")
        with np.errstate(over="ignore"):
            grad, hess = (array.astype(np.float32).reshape(self.shape).astype(np.float64) for array in result)
        return grad, hess

    def _call(self, predt: np.ndarray, dtrain: xgboost.DMatrix) -> Any:
        weights = dtrain.get_weight()
        if not self._labels_first:
            return self.objective(predt, dtrain)
        weighted = weights.size and "sample_weight" in argument_names(self.objective)
        return self.objective(self.labels.astype(np.float32), predt, **({"sample_weight": weights} if weighted else {}))

    def finite(self, margins: Any) -> Pair:
        pair = self(margins)
        for name, array in zip(("gradient", "Hessian"), pair, strict=True):
            if not np.isfinite(array).all():
                cell = np.unravel_index(np.argmin(np.isfinite(array)), self.shape)
                raise Fault(
                    f"The {name} is not finite in {np.count_nonzero(~np.isfinite(array))} places, first in row "
                    f"{cell[0]}: {array[cell]} for the label {self.labels[cell[0]]} at the margin "
                    f"{np.broadcast_to(margins, self.shape)[cell]:.6g}."
                )
        return pair

    def reweighted(self, weights: np.ndarray) -> xgboost.DMatrix:
        """A matrix with the same labels and other weights, so that the user's own is left alone."""
        twin = xgboost.DMatrix(np.zeros((len(self.labels), 1), np.float32), self.labels, weight=weights)
        return attach(twin, **attached_to(self.dtrain))

    @cached_property
    def settled(self) -> Any:
        """The constant margin at which the gradients cancel, which is where training soon arrives."""
        if self.ours or self.shape != self.labels.shape:
            return self.start
        direction, near, step = -np.sign(self(self.start)[0].sum()), self.start, 0.25
        while step < 100 * (1 + np.abs(self.labels).max()):
            far = near + direction * step
            pull = self(far)[0].sum() * direction
            if not np.isfinite(pull):
                break
            if pull > 0:
                for _ in range(12):
                    middle = (near + far) / 2
                    near, far = (near, middle) if self(middle)[0].sum() * direction > 0 else (middle, far)
                return near
            near, step = far, step * 2
        return self.start
