"""Groups of rows, such as queries or strata: a dataset's own, or those that a column names."""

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


class Grouping(NamedTuple):
    """What a loss or metric that sorts, pairs or groups rows asks for."""

    # None for all rows together.
    by: str | None
    # Whether a part of a group would be another problem, so that no fold may split one.
    are_queries: bool = False


def checked_name(title: str, by: Any, *, optional: bool) -> None:
    if not (isinstance(by, str) and by) and not (optional and by is None):
        raise TypeError(
            f'{title}: by takes "qid" or the name of a per-row column, got {by!r:.60}. Give the values with '
            "fastobj.attach(dmatrix, name=values), or as row_data="
        )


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
    """In the order in which they first appear."""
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


def numbers_of(groups: Arrangement) -> np.ndarray:
    """Each row's group."""
    numbers = np.repeat(np.arange(len(groups.segments)), groups.segments.sizes())
    return numbers if groups.places is None else numbers[groups.places]


class GroupSource(NamedTuple):
    """Where one call's groups can be found."""

    row_data: Any
    # Of a dataset's own groups.
    boundaries: np.ndarray | None = None
    derived: DerivedData = DERIVE_EACH_TIME

    def read(self, by: str | None, n_rows: int, weights: Any) -> tuple[Arrangement | None, Any, Any]:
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
        spread = self.derived.get("weights", lambda: np.repeat(weights, sizes()), weights, fixed=queries)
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

    def groups(self, by: str, n_rows: int) -> Arrangement:
        if own := self._own(n_rows) if by == QID else None:
            return own
        if n_rows == 0:  # such as a worker's with no share of the data
            return Arrangement(Segments(np.zeros(1)))
        names = self.names(by, n_rows)
        given = columns.column_of(self.row_data, by)
        return self.derived.get("groups", lambda: named_by(names, f"the group {by!r}"), fixed=given)

    def names(self, by: str, n_rows: int) -> np.ndarray:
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
