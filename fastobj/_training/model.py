"""What a `Training` is told of a library's model, and what it may ask of it. Each adapter translates."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from .._model.description import Description
from .constant_model import SplitLimits
from .starting import LARGEST_LABEL, GivenMargins


class Inherited(NamedTuple):
    """What a model that is continued has noted, as plain data. A note that no longer holds is None."""

    n_rounds: int = 0
    held_back: dict[str, Any] | None = None
    seen: dict[str, Any] | None = None
    cuts: list[float] | None = None
    # These two serve only the loss that left them.
    shift: list[float] | None = None
    pace: Any = None


class ModelFacts(NamedTuple):
    """What holds for a model and its training set before the first round."""

    learning_rate: float
    seed: int
    monotone_constraints: Any
    is_continued: bool
    inherited: Inherited
    wants_a_start: bool
    given_margins: GivenMargins | None
    # The link that the parameters or the earlier rounds demand, if any.
    required_link: str | None
    # Whether a round leaves the earlier trees as they are.
    keeps_trees: bool
    # A number for each row of the training set that is the same within a query, if it has any.
    get_queries: Callable[[], np.ndarray | None]
    has_trees: bool = True
    # Whether the library's own objectives have other Hessians than XGBoost's. Their twins then take those.
    has_lightgbms_hessians: bool = False
    # Whether the margins that it shows of the training set lack the trees that the next round drops.
    hides_dropped_trees: bool = False
    # Whether it gives a metric predictions by predicting again, which a metric of margins spares.
    predicts_twice: bool = False
    # Under the identity link.
    largest_label: float = LARGEST_LABEL
    # The slot in which each row was shown, and the penalty on the slots' constants.
    positions: tuple[Any, float] | None = None


class Model(Protocol):
    """One booster as it trains. An array that it gives is good until it gives the next.

    If that is read-only and the same object as before, the rows that were read with it serve again.
    """

    # How the library gives a plain callback its scores, and how it reads that callback's flat gradients.
    dtype: type
    order: Literal["C", "F"]

    def n_rounds(self) -> int: ...
    def has_a_split(self) -> bool: ...
    def set_constraints(self, signs: list[int]) -> None: ...
    def n_rows_and_weights(self, dataset: Any) -> tuple[int, Any]: ...

    def split_limits(self) -> SplitLimits | None:
        """The parameters that can forbid a split. None for a model without trees."""

    def restraints(self) -> list[str]:
        """The parameters that the user has set, and with which a model may rightly gain nothing."""

    def storage_of(self, dataset: Any, reader: Description) -> Callable[[], Any]:
        """What tells where the data lies that the reader takes. While its result is equal, views of that stay good."""

    def scores(self, dataset: Any, *, as_margins: bool) -> np.ndarray:
        """The margins or the predictions of a dataset after this round."""

    def final_margins(self, dataset: Any, n_rounds: int | None = None) -> np.ndarray | None:
        """After training, the margins of the whole model or of its first rounds. None if they are out of reach."""
