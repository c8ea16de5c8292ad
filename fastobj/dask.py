"""Training on data that outgrows one machine, on `xgboost.dask`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._adapters.settings import as_list
from ._adapters.xgboost import stopping
from ._adapters.xgboost.steering import Steering, pass_on_warning
from ._data.groups import QID

try:
    import distributed
    import xgboost.dask
except ImportError as error:
    raise ImportError(f'fastobj.dask needs its extra: pip install "fastobj[dask]" ({error})') from error

__all__ = ["train"]


def train(
    client: Any,
    params: Any,
    dtrain: Any,
    num_boost_round: int = 10,
    *,
    obj: Any = None,
    feval: Any = None,
    custom_metric: Any = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Any = None,
    callbacks: Any = None,
    **options: Any,
) -> Any:
    """`xgboost.dask.train`, set up as `fastobj.train` is. Intercepts, metrics and scales cover all workers.

    Returns XGBoost's dictionary with `booster` and `history`. Per-row data is not supported, and a group
    that spans workers is refused.
    """
    steering = Steering(params, obj, custom_metric, feval=feval, xgb_model=xgb_model)
    reads = steering.reads
    if columns := [*reads.columns, *(name for name in reads.groups() if name != QID)]:
        raise ValueError(
            f"per-row data ({', '.join(columns)}) is not supported on Dask, whose matrices cannot carry "
            "it. A column that only multiplies the loss can be the weight, and groups can be the matrix's qid="
        )
    steering.remote = True

    def start() -> Any:
        with steering.callbacks(as_list(callbacks) + stopping.after(early_stopping_rounds)) as steered:
            return xgboost.dask.train(
                client,
                steering.params,
                dtrain,
                num_boost_round,
                obj=steering.obj,
                xgb_model=xgb_model,
                callbacks=steered,
                **options,
            )

    client = client or distributed.get_client()
    matrices = [dtrain, *(matrix for matrix, _ in options.get("evals") or ())] if reads.groups() else []
    split_queries = [_find_split_query(client, matrix) for matrix in matrices]
    if client.asynchronous:
        return _asynchronously(client, split_queries, start)
    _require_none(client.gather(split_queries))
    return _finished(start())


async def _asynchronously(client: Any, split_queries: list[Any], start: Callable[[], Any]) -> Any:
    _require_none(await client.gather(split_queries))
    return _finished(await start())


def _finished(result: Any) -> Any:
    pass_on_warning(result["booster"])
    return result


def _find_split_query(client: Any, matrix: Any) -> Any:
    """A future of the ids that lie on several workers. Only here can they be seen: XGBoost keeps just the sizes."""
    by_worker = [client.submit(_query_ids, parts, workers=[address]) for address, parts in matrix.worker_map.items()]
    return client.submit(_repeated, by_worker)


def _query_ids(parts: list[dict[str, Any]]) -> np.ndarray:
    ids = [np.unique(np.asarray(part["qid"])) for part in parts if part.get("qid") is not None]
    return np.unique(np.concatenate(ids)) if ids else np.empty(0, np.int64)


def _repeated(by_worker: list[np.ndarray]) -> np.ndarray:
    ids, counts = np.unique(np.concatenate(by_worker), return_counts=True)
    return ids[counts > 1]


def _require_none(split_queries: list[np.ndarray]) -> None:
    for ids in split_queries:
        if len(ids):
            raise ValueError(
                f"the group with the qid {ids[0]} spans workers (as do {len(ids) - 1} more), and each would take its "
                'part for the whole. Partition the data by it first, as with frame.set_index("qid", drop=False)'
            )
