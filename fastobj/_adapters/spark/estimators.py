"""What fastobj's Spark estimators add to XGBoost's. The models that they fit are XGBoost's own, where that will do."""

import base64
import json
import pickle
import re
from typing import Any

from pyspark.sql import DataFrame

from ..._dicts import from_dict
from ..._losses.base import Loss
from ..._model.description import describe
from ...metrics._function import name_of
from .. import estimator_rules as rules
from .. import settings
from ..overriding import overriding
from ..xgboost import stopping
from ..xgboost.carriers import learner_config
from ..xgboost.steering import take_receipt
from . import internals, models
from .inputs import WorkerInput
from .workers import WorkerSteering

# The parameter in which a saved estimator has the JSON forms of its loss and metrics.
_STORED = "fastobj_json"
# That in which 0.2 stored them, as a pickle in base 64.
_PICKLED = "fastobj_pickle"
# XGBoost hands these on to its `train`, where they would bypass the start value and the link.
_OF_TRAIN = ("obj", "feval", "custom_metric")
# The end of a worker's traceback, if a loss or metric has refused a row. Spark's error holds it as text.
_REFUSAL = re.compile(r"^ValueError: (.*)$", re.MULTILINE)


def _written(value: Any) -> Any:
    """An objective or an `eval_metric`, which may be a list that has names in it too."""
    if isinstance(value, list | tuple):
        return [_written(one) for one in value]
    if not (isinstance(value, str) or rules.is_ours(value)):
        raise ValueError(
            f"{name_of(value)} is Python code, which a saved estimator cannot hold. Use one of fastobj's losses or "
            "metrics, custom_loss or custom_metric, or save only the fitted model"
        )
    return value if isinstance(value, str) else value.to_dict()


def _read(written: Any) -> Any:
    if isinstance(written, list):
        return [_read(one) for one in written]
    return written if isinstance(written, str) else from_dict(written)


class _EstimatorReader(internals.Reader):
    def load(self, path: str) -> Any:
        estimator = super().load(path)
        others = estimator.getOrDefault("arbitrary_params_dict")
        if stored := others.pop(_STORED, None):
            estimator.setParams(**{name: _read(written) for name, written in json.loads(stored).items()})
        if pickled := others.pop(_PICKLED, None):
            estimator.setParams(**pickle.loads(base64.b64decode(pickled)))
        return estimator


class SparkEstimator:
    # What follows "SparkXGB" in the name of the class.
    _role: str
    # The class of a model whose predictions XGBoost alone cannot make.
    _own_model: type

    def _split(self: Any) -> tuple[Any, dict[str, Any]]:
        """A copy that XGBoost can check and save, and the parameters that it lacks."""
        plain, ours = self.copy(), {}
        for name in ("objective", "eval_metric"):
            value = self.getOrDefault(name)
            is_misspelt = name == "objective" and settings.is_name_of_a_loss(value)
            if rules.needs_steering(value) or is_misspelt or any(isinstance(v, type) for v in settings.as_list(value)):
                ours[name] = value
                plain.clear(plain.getParam(name))
        return plain, ours

    def _fit(self: Any, dataset: DataFrame) -> Any:
        (plain, ours), others = self._split(), self.getOrDefault("arbitrary_params_dict")
        for name in _OF_TRAIN:
            if name in others and (ours or rules.needs_steering(others[name])):
                raise ValueError(f"on Spark, give a loss as objective= and metrics as eval_metric=, and no {name}=")
        if not ours:
            return super()._fit(dataset)  # type: ignore[misc]
        try:
            model = SparkEstimator._fit_steered(plain, dataset, **ours)
        except Exception as error:
            if refusal := _REFUSAL.search(str(error)):
                raise ValueError(refusal[1]) from error
            raise
        take_receipt(model.get_booster())
        if self._role != "Classifier":  # XGBoost's refuses to save a model that names one
            model.set(model.objective, learner_config(model.get_booster())["objective"]["name"])
        models.give_own_class_if_needed(model, self._own_model, self._role)
        return model

    def _fit_steered(self: Any, dataset: DataFrame, objective: Any = None, eval_metric: Any = None) -> Any:
        """Fit a plain copy, whose methods are ours to override."""
        labels = dataset.select(dataset[self.getLabelCol()].alias(internals.alias.label))
        # XGBoost's classifier counts the classes in a job of its own, only to choose an objective.
        params, options, matrix_options = internals.step(self, "parameters")(labels.limit(0) if objective else labels)
        steering = self._steering(params, objective, eval_metric, options.get("xgb_model"))
        qid_col = self.getOrDefault("qid_col") if self.isDefined("qid_col") else None
        title = repr(steering.loss) if steering.loss else type(self).__name__
        worker_input = WorkerInput(title, steering.reads, dataset, qid_col, self.getOrDefault("num_workers"))
        steering.rows = worker_input.rows
        xgboosts = stopping.after(options.get("early_stopping_rounds"), options.get("maximize"))
        with steering.callbacks(options.get("callbacks"), xgboosts) as callbacks:
            options |= {"callbacks": callbacks, "maximize": steering.maximize(options.get("maximize"))}
            steps = {
                "parameters": lambda _: (steering.params, options, matrix_options),
                "choose_columns": worker_input.selecting(internals.step(self, "choose_columns")),
                "prepare_frame": worker_input.delivering(internals.step(self, "prepare_frame")),
            } | ({"needs_partitioning": lambda _: False} if worker_input.is_partitioned else {})
            with overriding(self, internals.as_overrides(self, **steps)):
                return super()._fit(worker_input.dataset)  # type: ignore[misc]

    def _steering(self, params: dict[str, Any], loss: Any, eval_metric: Any, xgb_model: Any) -> WorkerSteering:
        if isinstance(loss, Loss):
            if describe(loss).outputs.n_for_one_label:
                raise ValueError(
                    f"{loss} has several outputs, and a Spark model has one column of predictions. Use "
                    "fastobj.dask.train, or for quantiles train one model for each alpha"
                )
            rules.require_task(loss, "fastobj.spark.SparkXGB", self._role)
            del params["objective"]
        elif loss is not None:
            settings.require_objective(loss)
            raise TypeError(f"the objective must be a fastobj loss or a built-in's name, got {loss!r}")
        for metric in settings.as_list(eval_metric):
            if not (isinstance(metric, str | type) or rules.needs_steering(metric)):
                raise TypeError(f"on Spark, pass the metric {name_of(metric)} through fastobj.make_metric")
        params |= {} if eval_metric is None else {"eval_metric": eval_metric}
        steering = WorkerSteering(params, loss, None, xgb_model=xgb_model)
        steering.remote = True
        return steering

    def write(self) -> Any:
        """XGBoost's writer, which here saves the loss and the metrics too."""
        plain, ours = self._split()
        if ours:
            plain.setParams(**{_STORED: json.dumps({name: _written(value) for name, value in ours.items()})})
        return internals.Writer(plain)

    @classmethod
    def read(cls: Any) -> Any:
        """XGBoost's reader, which here restores them."""
        return _EstimatorReader(cls)
