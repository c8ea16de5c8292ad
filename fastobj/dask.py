"""Training on data that outgrows one machine, on `xgboost.dask`."""

import inspect
from typing import Any

from ._adapters.xgboost.steering import Steering, pass_on_warning

try:
    import distributed  # noqa: F401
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

    Returns XGBoost's dictionary with `booster` and `history`. Per-row data is not supported.
    """
    steering = Steering(params, obj, custom_metric, feval=feval, xgb_model=xgb_model)
    if steering.columns:
        raise ValueError(
            f"per-row data ({', '.join(steering.columns)}) is not supported on Dask, whose matrices cannot carry "
            "it. A column that only multiplies the loss can be the weight"
        )
    steering.remote = True
    with steering.callbacks(callbacks, early_stopping_rounds) as steered:
        result: Any = xgboost.dask.train(
            client,
            steering.params,
            dtrain,
            num_boost_round,
            obj=steering.obj,
            xgb_model=xgb_model,
            callbacks=steered,
            **options,
        )
    if inspect.isawaitable(result):  # the client is asynchronous
        return _once_finished(result)
    pass_on_warning(result["booster"])
    return result


async def _once_finished(pending: Any) -> Any:
    result = await pending
    pass_on_warning(result["booster"])
    return result
