"""`attach` for a `DaskDMatrix`: each part of the matrix takes in the same partition of each column."""

from typing import Any

import dask
import distributed
import numpy as np

from ..._data.arrays import as_array
from ..._data.columns import stored_forms
from . import internals
from .internals import Part
from .workers import COLUMNS

_CURE = "Take it from the same frame as the features, or give it their chunks"


def attach(dmatrix: Any, columns: dict[str, Any]) -> Any:
    """Attach the columns. With an asynchronous client the result has to be awaited, as the matrix itself had to."""
    by_worker, places = internals.layout_of(dmatrix)
    if not by_worker:
        raise ValueError("attach: the DaskDMatrix has no parts yet. With an asynchronous client, await it first")
    client = next(iter(by_worker.values()))[0].client
    pieces = {name: _pieces_of(name, column, len(places)) for name, column in columns.items()}
    return client.sync(_attach, client, dmatrix, pieces)


def _pieces_of(name: str, column: Any, n_parts: int) -> list[Any]:
    if not dask.is_dask_collection(column) or not hasattr(column, "to_delayed"):
        raise TypeError(
            f"attach: the column {name!r} of a DaskDMatrix must be a Dask array or series, got "
            f"{type(column).__name__}. Use dask.array.from_array(values, chunks=...) with the chunks of the labels"
        )
    pieces = column.to_delayed()
    if len(pieces) != n_parts:
        raise ValueError(f"attach: the column {name!r} has {len(pieces)} partitions, but the matrix {n_parts}. {_CURE}")
    if isinstance(pieces, np.ndarray) and pieces.size > n_parts:
        raise ValueError(f"attach: the column {name!r} must have partitions of whole rows. Use rechunk({{1: -1}})")
    return pieces.ravel().tolist() if isinstance(pieces, np.ndarray) else pieces


async def _attach(client: Any, dmatrix: Any, pieces: dict[str, list[Any]]) -> Any:
    computed = {name: client.compute(delayed) for name, delayed in pieces.items()}
    by_worker, places = internals.layout_of(dmatrix)
    worker_map, order = dict[str, list[Any]](), {}
    for worker, parts in by_worker.items():
        worker_map[worker] = []
        for part in parts:
            place = places[part.key]
            own = {name: futures[place] for name, futures in computed.items()}
            worker_map[worker].append(client.submit(_with_columns, part, own, place, workers=[worker], pure=False))
            order[worker_map[worker][-1].key] = place
    new_parts = [part for parts in worker_map.values() for part in parts]
    await distributed.wait(new_parts)
    for part in new_parts:
        if part.status != "finished":
            await part  # which raises its error, and leaves the matrix as it was
    by_worker.update(worker_map)
    places.clear()
    places.update(order)
    return dmatrix


def _with_columns(part: Part, pieces: dict[str, Any], place: int) -> Part:
    features, columns = part["data"], dict(part.get(COLUMNS, {}))
    for name, piece in pieces.items():
        what = f"attach: the column {name!r}, in partition {place},"
        if len(piece) != features.shape[0]:
            raise ValueError(f"{what} has {len(piece)} rows, but the matrix {features.shape[0]}. {_CURE}")
        if hasattr(piece, "iloc") and hasattr(features, "iloc") and not piece.index.equals(features.index):
            raise ValueError(f"{what} has another index than the features, so its rows do not line up. {_CURE}")
        columns[name] = stored_forms(as_array(piece, what), what)[1]
    return part | {COLUMNS: columns}
