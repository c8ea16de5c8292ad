"""Per-row columns, such as a cost or an exposure, that travel with a DMatrix."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from .arrays import as_array, as_columns, as_names, is_text_or_time

# As float32, unless they are no numbers.
_attached: WeakKeyDictionary[Any, dict[str, np.ndarray]] = WeakKeyDictionary()
# The same with their own types, for groups and for a metric's function.
_exact: WeakKeyDictionary[Any, dict[str, np.ndarray]] = WeakKeyDictionary()
# By their ids, the attached columns that are finite. They cannot change, so no call need look again.
_finite: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
# Likewise those that are coarse, since a callback asks for its columns in every round.
_coarse: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
# From here up every float32 is a whole number.
_COARSE = 2.0**23


def _is_coarse(column: np.ndarray) -> bool:
    """Whether a column, as losses read it, may have lost the difference between two whole numbers."""
    return column.dtype == np.float32 and bool((np.abs(column) >= _COARSE).any())


def stored_forms(values: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Copies of a column: what losses read, and its own values. Those of float32, text or dates are one array."""
    given = as_array(values, what)
    if is_text_or_time(given):
        if np.ma.is_masked(values):
            raise ValueError(f"{what} is missing in row {np.argmax(values.mask)}")
        names = as_names(values, what).copy()
        return names, names
    numbers = as_columns(values, what).copy()
    if given.dtype == np.float32 or np.ma.is_masked(values):
        return numbers, numbers
    if given.dtype.kind in "fO" and numbers.ndim == 1 and _is_coarse(numbers) and _are_integers(values, given):
        return numbers, as_names(values, what).copy()
    return numbers, given.astype(np.float64 if given.dtype == object else given.dtype).reshape(numbers.shape)


def _are_integers(values: Any, given: np.ndarray) -> bool:
    """Python's own, which may be too large for any type of NumPy's."""
    items = values if isinstance(values, list | tuple) else given.flat if given.dtype == object else ()
    return any(isinstance(item, int | np.integer) for item in items)


def keep_with(dataset: Any, columns: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Each is a pair from `stored_forms`."""
    for column, exact in columns.values():
        column.flags.writeable = exact.flags.writeable = False
        if column.dtype == np.float32 and np.isfinite(column).all():
            _finite[id(column)] = column
        if _is_coarse(column):
            _coarse[id(column)] = column
    _attached[dataset] = attached_to(dataset) | {name: column for name, (column, _) in columns.items()}
    _exact[dataset] = exactly_attached_to(dataset) | {name: exact for name, (_, exact) in columns.items()}


def has_missing(column: np.ndarray) -> bool:
    return id(column) not in _finite and bool(np.isnan(column.min(initial=0)))


def attached_to(dataset: Any) -> dict[str, np.ndarray]:
    return _attached.get(dataset, {})


def exactly_attached_to(dataset: Any) -> dict[str, np.ndarray]:
    """What to attach to another dataset, and where to find groups."""
    return _exact.get(dataset, {})


def shown_to_users(dataset: Any) -> dict[str, np.ndarray]:
    """The columns as losses read them, but a coarse column has its own values."""
    exact = exactly_attached_to(dataset)
    return {name: exact[name] if id(column) in _coarse else column for name, column in attached_to(dataset).items()}


def _as_table(row_data: Any) -> Any:
    """A series with a name is a table of one column."""
    is_series = isinstance(getattr(row_data, "name", None), str) and not hasattr(row_data, "columns")
    return {row_data.name: row_data} if is_series else row_data


def names_in(row_data: Any) -> list[str]:
    if isinstance(row_data, np.ndarray):
        return list(row_data.dtype.names or ())
    table = _as_table(row_data)
    # An Arrow table's `columns` are the columns themselves.
    names = "column_names" if hasattr(type(table), "column_names") else "columns"
    return list(table if isinstance(table, Mapping) else getattr(table, names, ()))


def column_of(row_data: Any, name: str) -> Any:
    """A column as the user holds it."""
    return _as_table(row_data)[name]


def select(
    row_data: Any, names: tuple[str, ...], n_rows: int, read: Callable[[Any, str], np.ndarray] = as_columns
) -> dict[str, np.ndarray]:
    """The named columns of a mapping, a data frame, an Arrow table, a named series or a structured array."""
    columns = {}
    for name in names:
        if name not in (available := names_in(row_data)):
            raise ValueError(
                f"the per-row column {name!r} is missing (found {available}). Give it with "
                f"fastobj.attach(dmatrix, {name}=...), or as row_data=, a mapping or a data frame"
            )
        columns[name] = read(column_of(row_data, name), f"the per-row column {name!r}")
        if len(columns[name]) != n_rows:
            raise ValueError(f"the per-row column {name!r} has {len(columns[name])} rows, but the labels have {n_rows}")
    return columns


def select_exactly(row_data: Any, names: tuple[str, ...], n_rows: int) -> dict[str, np.ndarray]:
    """The columns of `select`, with their own values."""
    return select(row_data, names, n_rows, lambda values, what: stored_forms(values, what)[1])


def select_offset(row_data: Any, name: str, n_rows: int) -> np.ndarray:
    offset = select(row_data, (name,), n_rows)[name]
    if id(offset) not in _finite and not (finite := np.isfinite(offset)).all():
        first = tuple(np.argwhere(~finite)[0])
        advice = ". Leave out the rows with no exposure" if offset[first] < 0 else ""
        raise ValueError(f"the offset {name!r} is {offset[first]!s} in row {first[0]}, and must be finite{advice}")
    return offset
