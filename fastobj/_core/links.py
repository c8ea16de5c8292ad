"""Links between margins and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from fastobj_kernels import scalar
from fastobj_kernels.loops import classes, elementwise
from fastobj_kernels.runtime.jobs import constant

from .outputs import PER_TARGET, Outputs
from .ranges import FINITE, POSITIVE, PROBABILITY, Range
from .threads import run_once

# What stands in for a mean or a class share of zero.
SMALLEST_MEAN = 1e-6


class Task(Enum):
    """What a link's predictions are."""

    REGRESSION = "amounts"
    BINARY = "the probability of a class, for each label"
    MULTICLASS = "probabilities of classes, which add up to 1"


@dataclass(frozen=True)
class Link:
    outputs: Outputs = PER_TARGET

    name: ClassVar[str]
    task: ClassVar[Task] = Task.REGRESSION
    predictions: ClassVar[Range] = FINITE
    # Whether a prediction depends on all the margins of its row.
    joint: ClassVar[bool] = False
    # If it does not, margin to prediction as a kernel formula. None for the identity.
    formula: ClassVar[scalar.Formula | None] = None
    # The search for an intercept gives up beyond this margin.
    reach: ClassVar[float] = 1e30

    @property
    def is_identity(self) -> bool:
        return not self.joint and self.formula is None

    def apply(self, margins: np.ndarray, n_threads: int | None) -> np.ndarray:
        """Predictions in a new array, from float32 margins. Those of a joint link have the shape (n, K)."""
        return margins.copy() if self.formula is None else mapped(self.formula, margins, (), n_threads)

    def apply_exactly(self, margins: Any) -> Any:
        """The predictions for one row of margins, in float64."""
        return margins

    def invert(self, predictions: Any) -> Any:
        """Margins for one row of predictions, which are first moved off any edge where the link is infinite."""
        return predictions


class Identity(Link):
    name = "identity"


class Log(Link):
    name = "log"
    predictions = POSITIVE
    formula = scalar.exp
    reach = 60.0

    def apply_exactly(self, margins: Any) -> Any:
        return np.exp(margins)

    def invert(self, predictions: Any) -> Any:
        return np.log(np.where(predictions > 0, predictions, SMALLEST_MEAN))


class Logit(Link):
    name = "logit"
    task = Task.BINARY
    predictions = PROBABILITY
    formula = scalar.sigmoid
    reach = 15.0

    def apply_exactly(self, margins: Any) -> Any:
        return 1 / (1 + np.exp(-margins))

    def invert(self, predictions: Any) -> Any:
        p = np.where(predictions <= 0, SMALLEST_MEAN, np.where(predictions >= 1, 1 - SMALLEST_MEAN, predictions))
        return np.log(p) - np.log1p(-p)


class Softmax(Link):
    name = "softmax"
    task = Task.MULTICLASS
    predictions = PROBABILITY
    joint = True

    def apply(self, margins: np.ndarray, n_threads: int | None) -> np.ndarray:
        predictions = np.empty(margins.shape, np.float32)
        run_once(classes.softmax_loop(), [margins, constant(-1, len(margins))], [predictions], (), n_threads)
        return predictions

    def apply_exactly(self, margins: Any) -> Any:
        return np.exp(margins - np.logaddexp.reduce(margins))

    def invert(self, predictions: Any) -> Any:
        """Of all the margins that give them, those with the mean 0."""
        margins = LOG.invert(predictions)
        return margins - margins.mean()


class Sorted(Link):
    """For several quantiles: the identity, then sorted so that they never cross."""

    name = "identity"
    joint = True

    def apply(self, margins: np.ndarray, n_threads: int | None) -> np.ndarray:
        return np.sort(margins, axis=-1)

    def apply_exactly(self, margins: Any) -> Any:
        return np.sort(margins)


IDENTITY, LOG, LOGIT = Identity(), Log(), Logit()


def mapped(
    formula: scalar.Formula, values: np.ndarray, parameters: Sequence[float], n_threads: int | None
) -> np.ndarray:
    result = np.empty(values.shape, np.float32)
    loop = elementwise.map_loop(formula, len(parameters))
    run_once(loop, [values.reshape(-1)], [result.reshape(-1)], parameters, n_threads)
    return result
