"""One booster's rounds: gradients and metrics from views of its margins, computed on its own threads."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import xgboost

from ..._core import threads
from ..._core.description import describe
from ..._losses.base import Loss
from ...metrics._base import Metric
from .. import settings
from .c_api import view_of_prediction
from .carriers import learner_config
from .team import team_of


class Course(NamedTuple):
    """What a booster is to train with."""

    loss: Loss | None
    # Each with whether it gets margins.
    metrics: Sequence[tuple[Any, bool]]
    # The user's parameters that override the loss's own.
    chosen: dict[str, Any]
    continuing: bool


class RoundDriver:
    def __init__(self, course: Course) -> None:
        self._course = course
        self._prepared = False
        self._nthread: int | None = None
        # Evaluation sets that XGBoost has checked and has no metric for. Asking again would only copy their margins.
        self._unscored: Any = None

    def prepare(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix) -> None:
        """Set the parameters that need the data."""
        self._prepared, loss = True, self._course.loss
        with self._on_threads_of(booster):
            if loss:
                params = loss.params(dtrain, xgb_model=booster if self._course.continuing else None)
                booster.set_param(params | self._course.chosen)

    def parameters_changed(self) -> None:
        self._unscored = None

    def _on_threads_of(self, booster: xgboost.Booster) -> AbstractContextManager[None]:
        if self._nthread is None:
            self._nthread = int(learner_config(booster)["generic_param"]["nthread"])
        return threads.limited_to(self._nthread, team_of(self._nthread))

    def update(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix, iteration: int, fobj: Any) -> None:
        if not self._prepared:  # a Dask worker's data is first seen here
            self.prepare(booster, dtrain)
        with self._on_threads_of(booster):
            if self._course.loss is None:
                xgboost.Booster.update(booster, dtrain, iteration, fobj)
                return
            margins = view_of_prediction(booster, dtrain, margin=True, training=True)
            grad, hess = describe(self._course.loss).gradients_for(dtrain, margins)
        booster.boost(dtrain, iteration=iteration, grad=grad, hess=hess)

    def eval_set(self, booster: xgboost.Booster, evals: Any, iteration: int, feval: Any, output_margin: bool) -> str:
        """XGBoost's line of results, and after it the custom metrics with all their digits."""
        line = f"[{iteration}]"
        if evals is not self._unscored or feval is not None:
            line = xgboost.Booster.eval_set(booster, evals, iteration, feval, output_margin)
            self._unscored = None if "\t" in line or feval is not None else evals
        with self._on_threads_of(booster):
            for dmatrix, dataset in evals:
                for name, value in self._evaluate(booster, dmatrix):
                    line += f"\t{dataset}-{name}:{float(value)!r}"
        settings.require_distinct([result.rpartition(":")[0] for result in line.split("\t")[1:]])
        return line

    def _evaluate(self, booster: xgboost.Booster, dmatrix: xgboost.DMatrix) -> list[tuple[str, float]]:
        results: list[tuple[str, float]] = []
        views: dict[bool, Any] = {}
        for metric, margin in self._course.metrics:
            if isinstance(metric, Metric):
                if margin not in views:
                    views = {margin: view_of_prediction(booster, dmatrix, margin=margin, training=False)}
                results.append(metric(views[margin], dmatrix))
            else:
                views = {}  # any prediction overwrites the last view
                result = metric(booster.predict(dmatrix, output_margin=margin), dmatrix)
                results += result if isinstance(result, list) else [result]
        return results
