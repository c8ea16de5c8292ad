"""The description of a loss, and the kind of formula that computes its gradients, totals and start."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from fastobj_kernels.runtime.jobs import Columns

from .._data.arrays import ratio, total_of
from .._data.cluster import ALONE
from .._data.groups import Grouping
from .._data.rows import Rows
from .description import Description
from .links import IDENTITY, Link
from .outputs import Outputs

# The gradient and the Hessian.
Pair = tuple[np.ndarray, np.ndarray]
StartRule = Callable[["Objective", Rows], np.ndarray]


class Coupling(NamedTuple):
    """What fitting must know of a loss whose Hessian is found as it trains."""

    # Whether a row's gradient depends on other rows.
    of_rows: bool = False
    # Whether a row's own curvature cannot serve as its Hessian.
    needs_running_hessian: bool = False
    # Whether it takes the exponential of a margin, or its tanh or the like. No margin then has units, and no step
    # may be long.
    takes_pure_numbers: bool = False
    # Whether its gradient may jump, or nearly so.
    has_kinks: bool = False


class DerivativeOptions(NamedTuple):
    """What a caller of `Kind.write_derivatives` asks of a loss across rows. Other kinds have no use for it."""

    # For each output, the size of a change in its margin that matters.
    units: Sequence[float] = ()
    # For each formula, the slopes that training gives its stiff kinks in place of their own.
    kink_slopes: Mapping[Any, np.ndarray] = {}
    # Whether a curvature that is the same on every row may be returned as its totals, and not written.
    omits_constant_curvature: bool = False


NO_OPTIONS = DerivativeOptions()


@dataclass(slots=True)
class History:
    """What a kind remembers from one round of a training to the next."""

    learning_rate: float = 0.0
    # What the last training of the same model and loss left, as plain data.
    inherited: Any = None
    state: Any = None
    # Whether a twin of a built-in objective is to keep pace with LightGBM's, and not with XGBoost's.
    follows_lightgbm: bool = False


class ShiftRule(NamedTuple):
    """Names the `Shift` that a training is to fit to unseen rows, with what that takes after the objective."""

    name: Literal["quantile", "spread", "zero"]
    arguments: tuple[Any, ...] = ()


class Kind(ABC):
    """A loss's formulas, with the way in which they are run on rows and scaled. `_kinds/` has a module for each.

    A kind answers three questions. Whatever else a caller must know of it is a trait here, with a default.
    """

    # Whether its loops add the offset, which needs it to read margins only through a `Sweep`.
    adds_offset: ClassVar[bool] = False
    # Whether a model is scored by D², the share of the best constant's loss that it removes. Otherwise by its loss.
    has_d2: ClassVar[bool] = False
    # Whether its value is a mean over a row's several targets or quantiles, although its gradient is that of their sum.
    averages_targets: ClassVar[bool] = False

    @abstractmethod
    def write_gradients(self, objective: "Objective", rows: Rows, outputs: Columns, training: bool) -> None:
        """Fill two arrays of the margins' shape with the weighted gradient and Hessian. Training may scale both."""

    @abstractmethod
    def totals(self, objective: "Objective", rows: Rows) -> np.ndarray:
        """A row of total weights and a row of total weighted losses, over all workers."""

    @abstractmethod
    def start(self, objective: "Objective", rows: Rows) -> np.ndarray:
        """The constant margin of each output that training starts from. The rows' margins are all 0."""

    def prepared_gradients(
        self, objective: "Objective", rows: Rows, outputs: Columns, training: bool
    ) -> Callable[[], Any]:
        """`write_gradients`, as a call that a training makes in every round. Only the values in the arrays change.

        Trees push Python out of the processor's caches, so on a small table a kind gains much by preparing here.
        """
        return partial(self.write_gradients, objective, rows, outputs, training)

    def prepared_totals(self, objective: "Objective", rows: Rows) -> Callable[[], Any]:
        """The same for `totals`."""
        return partial(self.totals, objective, rows)

    def hessian_factor(self, objective: "Objective", rows: Rows) -> Any:
        """The c by which training multiplies its Hessian: a number, or an array with one for each output."""
        return 1.0

    def per_row(self, objective: "Objective", rows: Rows) -> np.ndarray:
        """Each row's loss, without its weight. With several labels for a row, the mean over those."""
        raise ValueError(f"{objective.title} has no value for each row: {self.why_no_row_values}")

    def write_derivatives(
        self, objective: "Objective", rows: Rows, outputs: Columns, options: DerivativeOptions = NO_OPTIONS
    ) -> np.ndarray | None:
        """Write the gradient and each row's own curvature, both unscaled. It returns the totals of an omitted one."""
        self.write_gradients(objective, rows, outputs, training=False)
        return None

    @property
    def why_no_row_values(self) -> str:
        """Why its value is no weighted mean of `per_row`. Empty for a kind that writes that method."""
        return "its kind computes only their total"

    @property
    def of_cells(self) -> Any:
        """The kind itself if it is `Elementwise`, whose formulas a sum can join with others. Otherwise None."""
        return None

    @property
    def coupling(self) -> "Coupling":
        return Coupling()

    @property
    def longest_leaf(self) -> float | None:
        """The library's `max_delta_step`, unless the user gives one."""
        return None

    @property
    def paces(self) -> Sequence[float]:
        """If one label has several outputs that learn apart, what training multiplies each one's gradient by."""
        return ()

    @property
    def rulers(self) -> Sequence[str]:
        """For each output, or once for all, the data whose units an identity link's margin has. "" if none is known."""
        return ("y",)

    def kink_gaps(self, objective: "Objective", rows: Rows) -> dict[Any, np.ndarray]:
        """For each of its formulas that has stiff kinks, how far past each the margins are. See `_across/kinks.py`."""
        return {}

    def in_training(self, learning_rate: float | None, history: History | None) -> Self:
        """The kind for `Objective.in_training`. One that holds other objectives passes that on to them."""
        return self

    @property
    def beyond_built_in_metrics(self) -> str:
        """What a library's own metric would have to do to score its models, and cannot. It follows "cannot"."""
        return ""


def new_pair(shape: tuple[int, ...]) -> Columns:
    return Columns((np.empty(shape, np.float32), np.empty(shape, np.float32)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Objective(Description):
    """All that there is to a loss. Nothing in it may refer back to the `Loss`, whose buffers go when this does."""

    score_noun: str = "margin"
    link: Link = IDENTITY
    outputs: Outputs = field(init=False)  # the link's
    kind: Kind
    defers_offset: bool = field(init=False)  # if the kind adds it
    # The user's `intercept=`, which takes the place of the kind's start, and sees no offset.
    given_start: StartRule | None = None
    shift: ShiftRule | None = None
    # Whether the entry points may train it under the log link instead, which its `link=` then names.
    has_open_link: bool = False
    # Whether a training is to learn its cuts, which are those of its link.
    learns_cuts: bool = False
    # Whether it is least at the mean or the true probabilities, so that R2 or accuracy agree with it.
    has_usual_score: bool = False
    # Whether its Hessian includes that of `count:poisson` before XGBoost 3.5, which goes with a limit on a leaf.
    has_poisson_step: bool = False
    # Of a survival loss: whether a high margin is a high risk, or else a long time.
    is_risk: bool | None = None
    # Sees the gradient and Hessian of every call, and raises if they cannot train.
    check_gradients: Callable[["Objective", Rows, Pair], None] | None = None
    # Sees the rows after every pass over the loss or its gradient, and may refuse them.
    check_rows: Callable[[Description, Rows], None] | None = None

    # Only a `Training`'s own copies have these two. The rate is that of trees, which some Hessians allow for.
    learning_rate: float | None = None
    history: History | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "outputs", self.link.outputs)
        object.__setattr__(self, "defers_offset", self.kind.adds_offset)

    def in_training(self, learning_rate: float | None, history: History | None = None) -> Self:
        """A copy that knows the learning rate. With a history it is the copy that gives a training its gradients."""
        kind = self.kind.in_training(learning_rate, history)
        return replace(self, kind=kind, learning_rate=learning_rate, history=history)

    @property
    def is_steered(self) -> bool:
        """Whether a `Training` asks for its gradient. Only there may that be other than exact."""
        return self.history is not None

    @property
    def follows_lightgbm(self) -> bool:
        return self.history is not None and self.history.follows_lightgbm

    @property
    def offset_reader(self) -> Description:
        """Adds the offset to the margins. It needs none of the loss's columns and groups, which a metric may lack."""
        if "_offset_reader" not in vars(self):  # kept, since a workspace goes with its reader
            traits = {trait.name: getattr(self, trait.name) for trait in fields(Description)}
            own: dict[str, Any] = {"columns": (), "grouping": self.grouping and Grouping(None), "defers_offset": False}
            vars(self)["_offset_reader"] = Description(**traits | own)
        return vars(self)["_offset_reader"]

    def gradients(self, rows: Rows, *, training: bool, into: Columns | None = None) -> Pair:
        """The gradient and the Hessian, in the given arrays or in new ones. Only training applies the factor c."""
        outputs = new_pair(rows.scores.shape) if into is None else into
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return outputs.arrays[0], outputs.arrays[1]
        self.kind.write_gradients(self, rows, outputs, training)
        return self._checked(rows, outputs)

    def prepared_gradients(self, rows: Rows, outputs: Columns) -> Callable[[], Pair]:
        """`gradients` for training, as a call that can be made again when the rows hold other values."""
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return partial(self.gradients, rows, training=True, into=outputs)
        write = self.kind.prepared_gradients(self, rows, outputs, True)

        def gradients() -> Pair:
            write()
            return self._checked(rows, outputs)

        return gradients

    def _checked(self, rows: Rows, outputs: Columns) -> Pair:
        grad, hess = outputs.arrays
        if self.check_gradients:
            self.check_gradients(self, rows, (grad, hess))
        if self.check_rows:
            self.check_rows(self, rows)
        return grad, hess

    def value(self, rows: Rows) -> float:
        """The weighted mean loss over all outputs."""
        return self.prepared_value(rows)()

    def prepared_value(self, rows: Rows) -> Callable[[], float]:
        if rows.cluster.size == 1 and len(rows.labels) == 0:
            return lambda: math.nan
        get_totals = self.kind.prepared_totals(self, rows)

        def value() -> float:
            totals = get_totals()
            if self.check_rows:
                self.check_rows(self, rows)
            return float(ratio(total_of(totals[1]), total_of(totals[0])))

        return value

    def per_row(self, rows: Rows) -> np.ndarray:
        if len(rows.labels) == 0 and not self.kind.why_no_row_values:
            return np.empty(0)
        self.value(rows)  # for its checks
        return self.kind.per_row(self, rows).astype(np.float64, copy=False)

    def start(self, rows: Rows) -> np.ndarray:
        """The start value of each output, which users know as the intercept."""
        zeros = np.zeros(self.outputs.count(self.title, rows))
        if not rows.cluster.sum([len(rows.labels)]).any():
            return zeros
        with ALONE.failing_together(self.title):
            rows = rows.at(zeros)
        return (self.given_start or self.kind.start)(self, rows)
