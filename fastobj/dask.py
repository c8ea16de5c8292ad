"""Training on data that outgrows one machine, on `xgboost.dask`."""

from typing import Any

from ._adapters.settings import as_list
from ._adapters.xgboost import stopping
from ._adapters.xgboost.steering import XGBoostSteering, take_receipt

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

    Returns XGBoost's dictionary with `booster` and `history`. Per-row data comes from `fastobj.attach`.
    A group that spans workers is refused.
    """
    steering = XGBoostSteering(params, obj, custom_metric, feval=feval, xgb_model=xgb_model)
    steering.remote = True
    client = client or distributed.get_client()
    with_callbacks = steering.callbacks(as_list(callbacks) + stopping.after(early_stopping_rounds))

    def start(steered: list[Any]) -> Any:
        options.update(obj=steering.obj, xgb_model=xgb_model, callbacks=steered)
        return xgboost.dask.train(client, steering.params, dtrain, num_boost_round, **options)

    async def asynchronously() -> Any:
        """The callbacks leave for the workers only once this is awaited, and must have their directions then."""
        with with_callbacks as steered:
            return _finished(await start(steered))

    if client.asynchronous:
        return asynchronously()
    with with_callbacks as steered:
        return _finished(start(steered))


def _finished(result: Any) -> Any:
    take_receipt(result["booster"])
    return result
