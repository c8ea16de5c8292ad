"""Links between margins and predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastobj_kernels import scalar
from fastobj_kernels.loops import classes, elementwise
from fastobj_kernels.runtime.jobs import constant

from .outputs import PER_TARGET, Named, Outputs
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
        """The predictions, in float64."""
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
        return np.exp(margins - np.logaddexp.reduce(margins, axis=-1, keepdims=True))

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
ELEMENTWISE = {link.name: link for link in (IDENTITY, LOG, LOGIT)}


class Family(NamedTuple):
    """A kind of distribution. Its functions take the outputs after their links."""

    name: str
    frozen: Callable[..., Any]
    # None if the first output is the mean.
    mean: Callable[..., np.ndarray] | None
    # Formulas of the margins, as in `fastobj_kernels.formulas.forecasts`, by the name of their metric. Any others
    # are left to SciPy.
    scores: Mapping[str, scalar.Formula]


@dataclass(frozen=True, kw_only=True)
class Several(Link):
    """A link for each output of one label. A model stores one link for all, so these models predict margins."""

    outputs: Named
    parts: tuple[Link, ...]
    spread: int | None
    family: Family | None

    name = "identity"
    joint = True

    @classmethod
    def of(cls, links: Mapping[str, Link], spread: int | None = None, family: Family | None = None) -> "Several":
        return cls(outputs=Named(tuple(links)), parts=tuple(links.values()), spread=spread, family=family)

    @property
    def names_of_links(self) -> dict[str, str]:
        return {name: part.name for name, part in zip(self.outputs.names, self.parts, strict=True)}

    def apply(self, margins: np.ndarray, n_threads: int | None) -> np.ndarray:
        return np.column_stack([part.apply(margins[:, k], n_threads) for k, part in enumerate(self.parts)])

    def point(self, margins: np.ndarray, n_threads: int | None) -> np.ndarray:
        """One prediction for each row: a distribution's mean, or else the first output."""
        if self.family is None or self.family.mean is None:
            return self.parts[0].apply(margins[:, 0], n_threads)
        return self.family.mean(*(part.apply(margins[:, k], n_threads) for k, part in enumerate(self.parts)))

    def forecast(self, margins: np.ndarray) -> Any:
        """The frozen distribution of one row of margins, or of each."""
        assert self.family is not None
        columns = zip(self.parts, margins.astype(np.float64).T, strict=True)
        # In float64, a logit beyond 36 is a probability of exactly 1.
        reaches = {"identity": np.inf, "log": 700, "logit": 34}
        clipped = ((part, np.clip(column, -reaches[part.name], reaches[part.name])) for part, column in columns)
        return self.family.frozen(*(part.apply_exactly(column) for part, column in clipped))


def mapped(
    formula: scalar.Formula, values: np.ndarray, parameters: Sequence[float], n_threads: int | None
) -> np.ndarray:
    result = np.empty(values.shape, np.float32)
    loop = elementwise.map_loop(formula, len(parameters))
    run_once(loop, [values.reshape(-1)], [result.reshape(-1)], parameters, n_threads)
    return result
