"""The callback through which `train`, `cv`, the estimators and Dask all steer XGBoost's own training loop.

XGBoost has no hook that sees the booster and the DMatrix together. So, for the length of a training, the
callback gives each booster a subclass with its own `update` and `eval_set`.
"""

import copyreg
from collections.abc import Mapping
from typing import Any

import xgboost
from xgboost.callback import EarlyStopping, TrainingCallback

from .. import _links, _threads
from .._dmatrix import view_of_prediction
from .._loss import Loss
from .._metric import Metric
from . import settings

# Carriers that a user may prefer for what they predict or report, and that change nothing in training.
_HARMLESS_OBJECTIVES = ("multi:softmax", "reg:logistic")


def as_dict(params: Any) -> dict[str, Any]:
    """A copy. XGBoost also takes a list of pairs, so that `eval_metric` can repeat."""
    if params is None or isinstance(params, Mapping):
        return dict(params or {})
    names = [name for key, value in params if key == "eval_metric" for name in settings.as_list(value)]
    return dict(params) | ({"eval_metric": names} if names else {})


class Steering(TrainingCallback):
    """`params` is what to start XGBoost with; `prepare` sets the rest once there is a booster and data."""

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
            _links.require_link(loss, loss._link, objective, "the parameters ask for the objective")
        # XGBoost reads a base score through the link, so it has to wait for the carrier.
        chosen = {
            "objective": objective if objective in _HARMLESS_OBJECTIVES else None,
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
        return list(
            dict.fromkeys(name for reader in readers if isinstance(reader, Loss | Metric) for name in reader._columns)
        )

    def maximize(self, name: str | None = None) -> bool | None:
        """The direction of the named metric, or of the last one, if it is ours."""
        candidates = [metric for metric, _ in (self.metrics if name else self.metrics[-1:])]
        return next((m.maximize for m in candidates if isinstance(m, Metric) and name in (None, m.name)), None)

    def callbacks(self, others: Any, early_stopping_rounds: int | None = None) -> list[Any]:
        """This callback, the user's, and early stopping for entry points that have no `maximize=`."""
        others = settings.as_list(others) + (
            [EarlyStopping(rounds=early_stopping_rounds)] if early_stopping_rounds else []
        )
        for callback in others:
            if isinstance(callback, EarlyStopping) and callback.maximize is None:
                callback.maximize = self.maximize(callback.metric_name)
        return [self, *others]

    def prepare(self, booster: "_Steered", dtrain: xgboost.DMatrix) -> None:
        booster._n_threads = int(_links.learner_config(booster)["generic_param"]["nthread"])
        if self.loss:
            with _threads.limited_to(booster._n_threads):
                params = self.loss.params(dtrain, xgb_model=booster if self.continuing else None)
            booster.set_param(params | self.chosen)

    def before_training(self, model: Any) -> Any:
        for (booster, dtrain), steering in zip(self._boosters(model), self.folds or [self], strict=True):
            booster.__class__ = _Steered
            booster._steering, booster._n_threads, booster._unscored = steering, None, None
            if dtrain is not None:
                steering.prepare(booster, dtrain)
        return model

    def after_training(self, model: Any) -> Any:
        for booster, _ in self._boosters(model):
            if isinstance(booster, _Steered):
                del booster._steering, booster._n_threads, booster._unscored
                booster.__class__ = xgboost.Booster  # type: ignore[assignment]
        return model

    def _boosters(self, model: Any) -> list[tuple[Any, Any]]:
        if isinstance(model, xgboost.Booster):
            return [(model, self.dtrain)]
        return [(fold.bst, fold.dtrain) for fold in model.cvfolds]


class _Steered(xgboost.Booster):
    _steering: Steering
    _n_threads: int | None
    # Evaluation sets that XGBoost has checked and has no metric for. Asking again would only copy their margins.
    _unscored: Any

    def set_param(self, params: Any, value: str | None = None) -> None:
        self._unscored = None
        super().set_param(params, value)

    def update(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Any = None) -> None:
        if self._n_threads is None:  # a Dask worker's data is first seen here
            self._steering.prepare(self, dtrain)
        loss = self._steering.loss
        with _threads.limited_to(self._n_threads):
            if loss is None:
                super().update(dtrain, iteration, fobj)
                return
            margins = view_of_prediction(self, dtrain, margin=True, training=True)
            grad, hess = loss._buffered_gradients(margins, dtrain)
        self.boost(dtrain, iteration=iteration, grad=grad, hess=hess)

    def eval_set(self, evals: Any, iteration: int = 0, feval: Any = None, output_margin: bool = True) -> str:
        """XGBoost's line of results, and after it the custom metrics with all their digits."""
        line = f"[{iteration}]"
        if evals is not self._unscored or feval is not None:
            line = super().eval_set(evals, iteration, feval, output_margin)
            self._unscored = None if "\t" in line or feval is not None else evals
        with _threads.limited_to(self._n_threads):
            for dmatrix, dataset in evals:
                for name, value in self._evaluate(dmatrix):
                    line += f"\t{dataset}-{name}:{float(value)!r}"
        settings.require_distinct([result.rpartition(":")[0] for result in line.split("\t")[1:]])
        return line

    def _evaluate(self, dmatrix: xgboost.DMatrix) -> list[tuple[str, float]]:
        results: list[tuple[str, float]] = []
        views: dict[bool, Any] = {}
        for metric, margin in self._steering.metrics:
            if isinstance(metric, Metric):
                if margin not in views:
                    views = {margin: view_of_prediction(self, dmatrix, margin=margin, training=False)}
                results.append(metric(views[margin], dmatrix))
            else:
                views = {}  # any prediction overwrites the last view
                result = metric(self.predict(dmatrix, output_margin=margin), dmatrix)
                results += result if isinstance(result, list) else [result]
        return results

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in _Steered.__annotations__}

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint taken during training is a plain booster, which opens without fastobj."""
        return copyreg._reconstructor, (xgboost.Booster, object, None), self.__getstate__()  # type: ignore[attr-defined]
