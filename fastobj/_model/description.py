"""What a loss or a metric is, as plain data that the rest of the package may read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from .._data.groups import QID, Grouping
from .._data.rows import Bounds
from .outputs import PER_TARGET, Outputs
from .ranges import FINITE, Range


@dataclass(frozen=True, kw_only=True, eq=False)
class Description:
    """What an `Objective` and a metric's `MetricDescription` have in common."""

    title: str  # starts every message
    name: str
    parameters: Mapping[str, Any]  # those that affect results, as the user names them
    n_threads: int | None
    score_noun: str
    labels: Range = FINITE
    label_hint: str = ""  # ends the message about a label outside that range
    bounds: Bounds = Bounds.NEVER
    outputs: Outputs = PER_TARGET
    columns: tuple[str, ...] = ()  # of per-row data
    class_columns: tuple[str, ...] = ()  # those of them that have a value for each class
    own_columns: tuple[str, ...] = ()  # further ones, which are read with their own types and not as float32
    offset: str | None = None  # the per-row column that is added to the scores as they are read
    defers_offset: bool = False  # the scores are read without it, and a `Sweep` adds it in its loop
    grouping: Grouping | None = None  # of one that sorts, pairs or groups rows

    @property
    def offsets_first(self) -> bool:
        return self.outputs.offsets_first

    @property
    def all_columns(self) -> tuple[str, ...]:
        named = (*self.columns, *(name for name in self.own_columns if name != QID))  # which is a grouping
        named += self.grouping.orders if self.grouping else ()
        return named if self.offset is None else (*named, self.offset)


_Description = TypeVar("_Description", bound=Description, covariant=True)


class Described(Protocol[_Description]):
    def _description(self) -> _Description: ...


def describe(value: Described[_Description]) -> _Description:
    """A loss's `Objective`, or a metric's `MetricDescription`.

    It is no public attribute, because those of a custom loss are its user's parameters, which may have any name.
    """
    return value._description()
