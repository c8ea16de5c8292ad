"""Links between margins and predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastobj_kernels import scalar
from fastobj_kernels.loops import classes, elementwise
from fastobj_kernels.runtime.compiler import Loop
from fastobj_kernels.runtime.jobs import constant

from .._data.arrays import by_output
from .outputs import PER_TARGET, Outputs, PerName
from .ranges import FINITE, POSITIVE, PROBABILITY, Range

# What stands in for a mean or a class share of zero.
SMALLEST_MEAN = 1e-6

# Runs a loop on inputs, outputs and parameters, with the threads that its caller has chosen.
RunLoop = Callable[[Loop, Sequence[np.ndarray], Sequence[np.ndarray], Sequence[Any]], Any]


class Task(Enum):
    """What a link's predictions are."""

    REGRESSION = "amounts"
    BINARY = "the probability of a class, for each label"
    MULTICLASS = "probabilities of classes, which add up to 1"
    GRADES = "probabilities of ordered classes, from one margin"

    @property
    def counts_classes(self) -> bool:
        """Whether a label is the number of one among any number of classes."""
        return self in (Task.MULTICLASS, Task.GRADES)


@dataclass(frozen=True)
class Link:
    outputs: Outputs = PER_TARGET
    # If the outputs are the parameters of a distribution.
    family: "Family | None" = None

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

    @property
    def comes_first(self) -> bool:
        """Whether a metric cannot read the margins and then apply it, since its predictions have another width."""
        return bool(self.outputs.names)

    @property
    def meaning(self) -> str:
        """Its name for users. `name` is that of the link that a model stores."""
        return self.name

    @property
    def parts(self) -> tuple["Link", ...]:
        """The link of each named output, or else this one alone."""
        return (self,)

    @property
    def names_of_links(self) -> dict[str, str]:
        """The links' names, by the name of each output that has one."""
        return {name: part.name for name, part in zip(self.outputs.names, self.parts, strict=False)}

    @property
    def missing_from_margins(self) -> str:
        """What margins lack to be predictions, for a message. Empty if they lack nothing."""
        return "" if self.meaning == "identity" else f"the {self.meaning} link"

    def as_rows(self, margins: np.ndarray) -> np.ndarray:
        """Of a joint link. Margins with one axis are one row's, unless a row has only one."""
        return np.atleast_1d(margins) if self.outputs.n_for_one_label == 1 else np.atleast_2d(margins)

    def apply(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        """Predictions in a new array, from float32 margins. Those of a joint link have the shape (n, K)."""
        return margins.copy() if self.formula is None else mapped(self.formula, margins, (), run)

    def apply_exactly(self, margins: Any) -> Any:
        """The predictions, in float64."""
        return margins

    def apply_by_name(self, margins: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs after their links, by the names that a custom loss has for them."""
        return {"prediction": self.apply_exactly(margins)}

    def point(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        """What a regressor predicts."""
        return self.apply(margins, run)

    def invert(self, predictions: Any) -> Any:
        """Margins for one row of predictions, which are first moved off any edge where the link is infinite."""
        return predictions


class IdentityLink(Link):
    name = "identity"


class LogLink(Link):
    name = "log"
    predictions = POSITIVE
    formula = scalar.exp
    reach = 60.0

    def apply_exactly(self, margins: Any) -> Any:
        return np.exp(margins)

    def invert(self, predictions: Any) -> Any:
        return np.log(np.where(predictions > 0, predictions, SMALLEST_MEAN))


class LogitLink(Link):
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


class SoftmaxLink(Link):
    name = "softmax"
    task = Task.MULTICLASS
    predictions = PROBABILITY
    joint = True

    def apply(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        predictions = np.empty(margins.shape, np.float32)
        run(classes.softmax_loop(), [margins, constant(-1, len(margins))], [predictions], ())
        return predictions

    def apply_exactly(self, margins: Any) -> Any:
        return np.exp(margins - np.logaddexp.reduce(margins, axis=-1, keepdims=True))

    def invert(self, predictions: Any) -> Any:
        """The margins with the mean 0 that give these probabilities."""
        margins = LOG.invert(predictions)
        return margins - margins.mean()


class SortedLink(Link):
    """The link of several quantiles: the identity, then sorted so that they never cross."""

    name = "identity"
    joint = True

    def apply(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        return np.sort(margins, axis=-1)

    def apply_exactly(self, margins: Any) -> Any:
        return np.sort(margins)


class SortedLogLink(LogLink):
    """The sorted link of several quantiles, under the log link."""

    joint = True

    def apply(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        return np.sort(super().apply(np.asarray(margins, np.float32), run), axis=-1)

    def apply_exactly(self, margins: Any) -> Any:
        return np.sort(np.exp(margins))


IDENTITY, LOG, LOGIT = IdentityLink(), LogLink(), LogitLink()
ELEMENTWISE = {link.name: link for link in (IDENTITY, LOG, LOGIT)}


class Family(NamedTuple):
    """A family of distributions. Its functions take the outputs after their links."""

    name: str
    links: tuple[Link, ...]
    frozen: Callable[..., Any]
    # None if the first output is the mean.
    mean: Callable[..., np.ndarray] | None
    # Formulas of the margins, as in `fastobj_kernels.formulas.forecasts`, by the name of their metric. Any others
    # are left to SciPy.
    scores: Mapping[str, scalar.Formula]
    # Of one of SciPy's that a user has named, the parameters that are the same on every row. None for our own.
    constants: Mapping[str, float] | None = None

    def forecast(self, margins: np.ndarray) -> Any:
        """The frozen distribution of one row of margins, or of each. One output may come without its axis."""
        margins = margins.reshape(-1, 1) if len(self.links) == 1 else margins
        columns = zip(self.links, margins.astype(np.float64).T, strict=True)
        # In float64, a logit beyond 36 is a probability of exactly 1.
        reaches = {"identity": np.inf, "log": 700, "logit": 34}
        clipped = ((link, np.clip(column, -reaches[link.name], reaches[link.name])) for link, column in columns)
        return self.frozen(*(link.apply_exactly(column) for link, column in clipped))


def mean_or_median(forecast: Any) -> np.ndarray:
    """The median serves where there is no mean, as for Cauchy's distribution."""
    with np.errstate(all="ignore"):
        means = np.asarray(forecast.mean(), np.float32)
        return means if np.isfinite(means).all() else np.where(np.isfinite(means), means, np.float32(forecast.median()))


@dataclass(frozen=True, kw_only=True)
class OutputLinks(Link):
    """A link for each output of one label. A model stores one link for all, so these models predict margins."""

    links: tuple[Link, ...]

    name = "identity"
    joint = True

    @classmethod
    def of(cls, links: Mapping[str, Link], family: Family | None = None) -> "OutputLinks":
        return cls(outputs=PerName(tuple(links)), links=tuple(links.values()), family=family)

    @property
    def parts(self) -> tuple[Link, ...]:
        return self.links

    @property
    def missing_from_margins(self) -> str:
        return "each output's link"

    def apply(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        return np.column_stack(
            [link.apply(column, run) for link, column in zip(self.links, by_output(margins).T, strict=True)]
        )

    def apply_by_name(self, margins: np.ndarray) -> dict[str, np.ndarray]:
        named = zip(self.outputs.names, self.links, by_output(margins).T, strict=True)
        return {name: link.apply_exactly(column) for name, link, column in named}

    def point(self, margins: np.ndarray, run: RunLoop) -> np.ndarray:
        """A distribution's mean, or else the first output."""
        margins = margins.astype(np.float32, copy=False).reshape(-1, len(self.links))
        if self.family and self.family.constants is not None:
            return mean_or_median(self.family.forecast(margins))
        if self.family is None or self.family.mean is None:
            return self.links[0].apply(margins[:, 0], run)
        return self.family.mean(*(link.apply(margins[:, k], run) for k, link in enumerate(self.links)))


def mapped(formula: scalar.Formula, values: np.ndarray, parameters: Sequence[float], run: RunLoop) -> np.ndarray:
    result = np.empty(values.shape, np.float32)
    loop = elementwise.map_loop(formula, len(parameters))
    run(loop, [values.reshape(-1)], [result.reshape(-1)], parameters)
    return result
