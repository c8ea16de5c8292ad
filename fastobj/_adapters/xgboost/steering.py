"""The callback through which `train`, `cv`, the estimators and Dask all steer XGBoost's own training loop."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import xgboost
from xgboost.callback import EarlyStopping, TrainingCallback

from ..._core.description import describe
from ..._losses.base import Loss
from ...metrics._base import Metric
from .. import settings
from . import carriers, patches
from .driver import Course, RoundDriver


def as_dict(params: Any) -> dict[str, Any]:
    """A copy. XGBoost also takes a list of pairs, so that `eval_metric` can repeat."""
    if params is None or isinstance(params, Mapping):
        return dict(params or {})
    names = [name for key, value in params if key == "eval_metric" for name in settings.as_list(value)]
    return dict(params) | ({"eval_metric": names} if names else {})


class Steering(TrainingCallback):
    """`params` is what to start XGBoost with. Each booster's driver sets the rest, once there is data."""

    def __init__(self, params: Any, obj: Any, metrics: Any, *, feval: Any = None, xgb_model: Any = None) -> None:
        super().__init__()
        self.params = as_dict(params)
        if isinstance(obj, type):
            raise TypeError(f"the objective must be an instance: {obj.__name__}(), not {obj.__name__}")
        if obj is None and isinstance(self.params.get("objective"), Loss):
            obj = self.params.pop("objective")
        self.dtrain: xgboost.DMatrix | None = None
        # In cross-validation each fold has settings of its own.
        self.folds: list[Steering] = []
        self._driven = patches.DrivenBoosters()
        self.loss = obj if isinstance(obj, Loss) else None
        # Anything else is XGBoost's to call.
        self.obj = None if self.loss else obj
        self.chosen: dict[str, Any] = {}
        self.continuing = xgb_model is not None
        if self.loss:
            self.loss = self._reconciled(self.loss)

        named = settings.as_list(self.params.pop("eval_metric", None))
        built_in = [metric for metric in named if isinstance(metric, str)]
        if built_in:
            self.params["eval_metric"] = built_in
        given = [metric for metric in named if not isinstance(metric, str)] + settings.as_list(metrics)
        if self.loss and not (built_in or given or feval):
            given = [self.loss.metric()]
        # Each with whether it gets margins. Others' callbacks get what XGBoost gives them, `feval` always margins.
        self.metrics = [
            (metric, metric.takes_margin if isinstance(metric, Metric) else margin)
            for group, margin in ((settings.as_list(feval), True), (given, obj is not None))
            for metric in settings.one_by_one(group, self.loss)
        ]

    def _reconciled(self, loss: Loss) -> Loss:
        objective = self.params.pop("objective", None)
        if objective is not None:
            carriers.require_link(loss, objective, "the parameters ask for the objective")
        # XGBoost reads a base score through the link, so it has to wait for the carrier.
        chosen = {
            "objective": objective if objective in carriers.HARMLESS_OBJECTIVES else None,
            "base_score": self.params.pop("base_score", None),
            **{name: self.params.get(name) for name in ("max_delta_step", "disable_default_eval_metric")},
        }
        self.chosen = {name: value for name, value in chosen.items() if value is not None}
        loss = settings.with_positive_weight(loss, self.params.pop("scale_pos_weight", None))
        return settings.with_classes(loss, self.params.pop("num_class", None))

    @property
    def columns(self) -> list[str]:
        """The per-row columns that the loss and the metrics read."""
        readers = [self.loss, *(metric for metric, _ in self.metrics)]
        ours = [describe(reader) for reader in readers if isinstance(reader, Loss | Metric)]
        return list(dict.fromkeys(name for description in ours for name in description.columns))

    def maximize(self, name: str | None = None) -> bool | None:
        """The direction of the named metric, or of the last one, if it is ours."""
        candidates = [metric for metric, _ in (self.metrics if name else self.metrics[-1:])]
        return next((m.maximize for m in candidates if isinstance(m, Metric) and name in (None, m.name)), None)

    @contextmanager
    def callbacks(self, others: Any, early_stopping_rounds: int | None = None) -> Iterator[list[Any]]:
        """This callback, the user's, and early stopping for entry points that have no `maximize=`.

        Train inside the block. However that ends, no booster or callback stays patched.
        """
        stopping = [EarlyStopping(rounds=early_stopping_rounds)] if early_stopping_rounds else []
        callbacks = [self, *settings.as_list(others), *stopping]
        with self._driven.released_afterwards(), patches.directing(callbacks, self.maximize):
            yield callbacks

    def course(self) -> Course:
        return Course(self.loss, self.metrics, self.chosen, self.continuing)

    def before_training(self, model: Any) -> Any:
        single = isinstance(model, xgboost.Booster)
        boosters = [(model, self.dtrain)] if single else [(fold.bst, fold.dtrain) for fold in model.cvfolds]
        for (booster, dtrain), steering in zip(boosters, self.folds or [self], strict=True):
            driver = RoundDriver(steering.course())
            self._driven.add(booster, driver)
            if dtrain is not None:
                driver.prepare(booster, dtrain)
        return model

    def after_training(self, model: Any) -> Any:
        """Later callbacks get a plain booster, and so does the client of a worker that has only a copy of this."""
        self._driven.release()
        return model
