"""Groups of rows, such as queries or strata: a dataset's own, or those that a column names."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastobj_kernels.ordered import arranging
from fastobj_kernels.ordered.arranging import Arrangement
from fastobj_kernels.ordered.segments import Segments
from fastobj_kernels.runtime.tasks import MAX_ROWS

from . import columns
from .arrays import as_names
from .derived import DERIVE_EACH_TIME, DerivedData

# The name of a dataset's own groups.
QID = "qid"


# What names groups: one column, or several that are equal together.
By = str | tuple[str, ...]


class Grouping(NamedTuple):
    """What a loss or metric that sorts, pairs or groups rows asks for."""

    # None for all rows together.
    by: By | None
    # Whether a part of a group would be another problem, so that no fold may split one.
    are_queries: bool = False
    # A formula may have further groupings, and columns by whose own values it orders a group's rows.
    others: tuple[By, ...] = ()
    orders: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[By, ...]:
        return () if self.by is None else (self.by, *self.others)

    @classmethod
    def of(cls, keys: Iterable[By], orders: Iterable[str] = ()) -> "Grouping":
        """The grouping of groups that must all stay whole."""
        by, *others = dict.fromkeys(keys) or [None]
        return cls(by, by is not None, tuple(filter(None, others)), tuple(dict.fromkeys(orders)))


def columns_in(by: By) -> tuple[str, ...]:
    return (by,) if isinstance(by, str) else by


def checked_key(title: str, by: Any, *, optional: bool, parameter: str = "by") -> Any:
    """A list becomes a tuple, and one name stands alone."""
    if optional and by is None:
        return None
    names = tuple(by) if isinstance(by, list | tuple) else (by,)
    if not names or not all(isinstance(name, str) and name for name in names):
        raise TypeError(
            f'{title}: {parameter} takes "qid" or the name of a per-row column, or several, got {by!r:.60}. Give the '
            "values with fastobj.attach(dmatrix, name=values), or as row_data="
        )
    names = tuple(dict.fromkeys(names))
    return names[0] if len(names) == 1 else names


def _is_missing(name: Any) -> bool:
    """NaN and NaT are not equal to themselves, and pandas' NA will not say."""
    is_itself = name == name
    return name is None or not isinstance(is_itself, bool | np.bool_) or not is_itself


def _is_fraction(name: Any) -> bool:
    return isinstance(name, float | np.floating) and not float(name).is_integer()


def _refuse(what: str, name: Any, row: int) -> None:
    cause = "is missing" if _is_missing(name) else f"is {name!s}, and must be an integer, a string or a date,"
    raise ValueError(f"{what} {cause} in row {row}")


def _numbered(objects: np.ndarray, what: str) -> np.ndarray:
    """The groups' numbers, in the order in which they first appear."""
    names = objects.tolist()
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    codes = np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))
    for name, number in numbers.items():
        if _is_missing(name) or _is_fraction(name):
            _refuse(what, name, int(np.argmax(codes == number)))
    return codes


def as_integers(names: np.ndarray, what: str) -> np.ndarray:
    """Integers that are equal where the names are."""
    kind = names.dtype.kind
    if kind in "fMm":
        is_bad = np.isnat(names) if kind != "f" else (names != np.rint(names)) | np.isinf(names)
        if is_bad.any():
            _refuse(what, names[is_bad.argmax()], int(is_bad.argmax()))
    if kind == "f" and np.abs(names).max(initial=0) >= 2.0**63:
        return _numbered(names, what)
    return names.astype(np.int64, copy=False) if kind in "biufMm" else _numbered(names, what)


def _small_codes(integers: np.ndarray) -> np.ndarray:
    lowest = integers.min()
    if int(integers.max()) - int(lowest) < 2 * len(integers):
        return integers - lowest
    return np.unique(integers, return_inverse=True)[1]


def named_by(names: np.ndarray, what: str) -> Arrangement:
    """If every group's rows are together, the groups are in the order of the rows, and nothing has to move."""
    integers = as_integers(names, what)
    starts = np.flatnonzero(np.append(len(integers) > 0, integers[1:] != integers[:-1]))
    heads = integers[starts]
    if not (heads[1:] > heads[:-1]).all():
        scattered = arranging.by_code(_small_codes(integers))
        if len(scattered.segments) < len(starts):
            return scattered
    return Arrangement(Segments(np.append(starts, len(integers))))


def _combined(parts: Sequence[Arrangement]) -> Arrangement:
    """The groups of rows that are together in each of these."""
    combined, *others = parts
    for other in others:
        combined = named_by(numbers_of(combined) * len(other.segments) + numbers_of(other), "the group")
    return combined


def ranks_of(values: np.ndarray, what: str) -> np.ndarray:
    """Integers in the order of numbers, dates or text."""
    is_missing = np.array([*map(_is_missing, values)], bool) if values.dtype == object else values != values
    if is_missing.any():
        _refuse(what, None, int(is_missing.argmax()))
    try:
        return np.unique(values, return_inverse=True)[1].astype(np.int32)
    except TypeError as error:
        raise ValueError(f"{what} holds values that cannot be put in order: {error}") from None


def numbers_of(groups: Arrangement) -> np.ndarray:
    """Each row's group."""
    numbers = np.repeat(np.arange(len(groups.segments)), groups.segments.sizes())
    return numbers if groups.places is None else numbers[groups.places]


def as_tuples(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.fromiter(zip(*(part.tolist() for part in parts), strict=True), object, len(parts[0]))


class GroupSource(NamedTuple):
    """Where one call's groups can be found."""

    row_data: Any
    # Of a dataset's own groups.
    boundaries: np.ndarray | None = None
    derived: DerivedData = DERIVE_EACH_TIME

    def read(self, by: By | None, n_rows: int, weights: Any) -> tuple[Arrangement | None, Any, Any]:
        """The groups if `by` names any, a weight for each row, and those groups' weights if they have one each.

        As in XGBoost, weights that are as many as the queries belong to the queries.
        """
        if n_rows > MAX_ROWS // 2:
            raise ValueError(f"there are {n_rows} rows, and one process can sort {MAX_ROWS // 2}")
        groups = None if by is None else self.groups(by, n_rows)
        queries = self._own(n_rows) or groups
        if weights is None or not queries or queries.places is not None or weights.shape != (len(queries.segments),):
            return groups, weights, None
        sizes = queries.segments.sizes
        spread = self.derived.get("weights", lambda: np.repeat(weights, sizes()), weights, fixed=[queries])
        return groups, spread, weights if queries is groups else None

    def _own(self, n_rows: int) -> Arrangement | None:
        boundaries = self.boundaries
        if boundaries is None or len(boundaries) == 0:
            return None

        def checked() -> Arrangement:
            if boundaries[-1] != n_rows or (boundaries[1:] < boundaries[:-1]).any():
                raise ValueError(f"the groups' sizes must add up to the {n_rows} rows, but make {boundaries[-1]}")
            return Arrangement(Segments(boundaries.copy()))

        return self.derived.get("queries", checked, boundaries)

    def groups(self, by: By, n_rows: int) -> Arrangement:
        if own := self._own(n_rows) if by == QID else None:
            return own
        if n_rows == 0:  # such as a worker's with no share of the data
            return Arrangement(Segments(np.zeros(1)))
        if not isinstance(by, str):
            parts = [self.groups(name, n_rows) for name in by]
            return self.derived.get(f"groups {by}", lambda: _combined(parts), self.boundaries, fixed=[self.row_data])
        names = self.names(by, n_rows)
        given = columns.column_of(self.row_data, by)
        return self.derived.get(f"groups {by!r}", lambda: named_by(names, f"the group {by!r}"), fixed=[given])

    def order(self, name: str, n_rows: int) -> np.ndarray:
        """Each row's rank in a column, which float32 could not tell for dates or large integers."""
        if n_rows == 0:
            return np.empty(0, np.int32)
        (values,) = columns.select(self.row_data, (name,), n_rows, as_names).values()
        given, what = columns.column_of(self.row_data, name), f"the column {name!r}"
        if np.ma.is_masked(given):
            _refuse(what, None, int(np.argmax(given.mask)))
        return self.derived.get(f"ranks of {name!r}", lambda: ranks_of(values, what), fixed=[given])

    def names(self, by: By, n_rows: int) -> np.ndarray:
        """Each row's name of its group. With several columns, that is a tuple."""
        if not isinstance(by, str):
            self.groups(by, n_rows)  # for its checks
            return as_tuples([self.names(name, n_rows) for name in by])
        if by not in (available := columns.names_in(self.row_data)):
            own = "Give the DMatrix qid= or group=, or the Dataset group=; or attach" if by == QID else "Attach"
            raise ValueError(
                f"the groups {by!r} are missing (found the columns {available}). {own} them with "
                f"fastobj.attach(dmatrix, {by}=...). On arrays, pass row_data={{{by!r}: ...}}"
            )
        given = columns.column_of(self.row_data, by)
        names = as_names(given, f"the column {by!r}")
        if len(names) != n_rows:
            raise ValueError(f"the per-row column {by!r} has {len(names)} rows, but the labels have {n_rows}")
        if np.ma.is_masked(given):
            _refuse(f"the group {by!r}", None, int(np.argmax(given.mask)))
        return names
