"""Calls an objective at chosen margins, as its library would, and vets what comes back."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._data.arrays import shape_of
from .._data.rows import Bounds
from .._losses.base import Loss
from .._model.description import describe
from .._model.objective import Pair
from .._passes.reading import read_dataset
from . import calling
from .data import LIGHTGBM, CheckData, Defaults


class Fault(Exception):
    """A problem that leaves nothing else to examine."""


class Probe:
    def __init__(self, objective: Callable[..., Any], data: CheckData, n_outputs: int | None, start: Any) -> None:
        """Finds by trying how the objective is called, and with how many margins. Raises a `Fault` if nothing works."""
        self.objective, self.data, self.labels = objective, data, data.labels
        self.ours = objective if isinstance(objective, Loss) else None
        n_rows, conventions = len(self.labels), calling.candidates(data)
        self.weights = None if data.weights is None or len(data.weights) != n_rows else data.weights
        shapes = self._likely_shapes() if n_outputs is None else [shape_of(n_rows, n_outputs)]
        if self.ours:
            intercept = self._intercept(self.ours)
            shapes, conventions = [shape_of(n_rows, len(intercept))], conventions[:1]
            start = intercept if start is None else start
        self._find_a_call(shapes, conventions, start)
        self.finite(self.start)

    def _likely_shapes(self) -> list[tuple[int, ...]]:
        classes = np.unique(self.labels)
        are_classes = self.labels.ndim == 1 and np.array_equal(classes, np.arange(len(classes)))
        return [self.labels.shape, (len(self.labels), max(len(classes), 2))] if are_classes else [self.labels.shape]

    def _intercept(self, loss: Loss) -> np.ndarray:
        try:
            return describe(loss).start(read_dataset(describe(loss), self.data.dataset))
        except ValueError as error:
            raise Fault(str(error)) from error

    def _find_a_call(self, shapes: list[tuple[int, ...]], conventions: list[calling.Convention], start: Any) -> None:
        faults: dict[str, Fault] = {}
        for convention in conventions:
            self.convention = convention
            is_native = self.defaults is self.data.defaults
            self.dataset = self.data.dataset if is_native else self.data.twin(self.weights, self.defaults)
            for shape in shapes:
                self.shape = shape
                self.start = self._first_margins(start)
                try:
                    self(self.start)
                    return
                except Fault as fault:
                    faults.setdefault(self.convention.signature, fault)
        # A call that returned something had the right signature, as has any call of our own losses.
        if decisive := [fault for fault in faults.values() if fault.__cause__ is None or self.ours]:
            raise decisive[0]
        raise Fault(" ".join(f"As {signature}: {fault}." for signature, fault in list(faults.items())[:2]))

    def _first_margins(self, start: Any) -> Any:
        initial = self.data.initial_margins
        if initial is not None and initial.size == np.prod(self.shape):
            return initial.reshape(self.shape, order="F" if self.data.defaults is LIGHTGBM else "C")
        return self.defaults.start if start is None else start

    @property
    def needs_its_dataset(self) -> bool:
        """Whether it is a loss of ours that reads groups or bounds, or couples rows."""
        objective = self.ours and describe(self.ours)
        return bool(objective and (objective.grouping or objective.bounds is not Bounds.NEVER))

    @property
    def defaults(self) -> Defaults:
        return self.convention.library

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """One value a row, or one a cell, ready to combine with the margins."""
        return values[:, None] if values.ndim < len(self.shape) else values

    def __call__(self, margins: Any, dataset: Any = None) -> Pair:
        return self.of_rows(margins, slice(None), dataset)

    def of_rows(self, margins: Any, rows: Any, dataset: Any = None) -> Pair:
        """Some rows of the result, as copies in float64."""
        predt = np.full(self.shape, margins, np.float32)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                result = self.convention.call(self.objective, predt, self.dataset if dataset is None else dataset)
        except Exception as error:
            raise Fault(f"The call failed on margins of shape {self.shape}: {type(error).__name__}: {error}") from error
        if not (isinstance(result, tuple | list) and len(result) == 2 and all(np.ndim(part) for part in result)):
            raise Fault("Wrong shape: the result must be a pair (grad, hess) of arrays.")
        for name, array in zip(("gradient", "Hessian"), result, strict=True):
            if np.shape(array) not in (self.shape, (predt.size,), (predt.size, 1)):
                raise Fault(f"Wrong shape: the {name} is {np.shape(array)}, but the margins are {self.shape}.")
        order: Any = "F" if self.defaults is LIGHTGBM else "C"
        with np.errstate(over="ignore"):
            grad, hess = (np.asarray(array, np.float32).reshape(self.shape, order=order)[rows] for array in result)
        return grad.astype(np.float64), hess.astype(np.float64)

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

    @cached_property
    def settled(self) -> Any:
        """The constant margin at which the gradients cancel, which is where training soon arrives."""
        if self.ours or self.shape != self.labels.shape or np.ndim(self.start):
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
