"""One booster's training, as `train`, each fold of `cv` and the estimators set it up and finish it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import lightgbm
import numpy as np

from ..._core import threads
from ..._core.description import describe
from ..._core.spread import too_narrow
from ..._data.cluster import ALONE
from ..._losses.base import Loss
from ...metrics._function import name_of
from .. import no_split, settings
from ..attaching import RowReaders
from . import held_out, model_text, named_metrics, parameters
from .callbacks import ScoreObjective, WithoutReset, as_feval


class Steering:
    """`params` and `fevals` are what to start LightGBM with.

    The objective is `obj`, or else the one in the parameters. `labels` serve to count a softmax's classes.
    """

    def __init__(self, params: Any, obj: Any, metrics: list[Any], labels: Any, init_model: Any) -> None:
        self.params = dict(params)
        named = parameters.pop(self.params, parameters.OBJECTIVE)
        if obj is None:
            obj, named = named, None
        if isinstance(obj, type):
            raise TypeError(f"the objective must be an instance: {obj.__name__}(), not {obj.__name__}")
        self.loss: Loss | None = None
        self.fevals: list[Callable[..., Any]] = []
        # In cross-validation each fold has settings of its own.
        self.folds: list[Steering] = []
        self._scored: ScoreObjective | None = None
        if isinstance(obj, Loss):
            _require_same_link(obj, named, init_model)
            self.loss = parameters.reconciled(obj, self.params, labels)
            n_outputs, fits_a_start = self.params.get("num_class", 1), parameters.fits_a_start(self.params)
            obj = self._scored = ScoreObjective(self.loss, n_outputs, fits_a_start)
            if not metrics and not self.params.keys() & set(parameters.METRIC):
                metrics = [self.loss.metric()]
            self.fevals, self._reordering = named_metrics.take_over(self.params, self._scored)
        self._metrics = settings.one_by_one(metrics, self.loss)
        if self.loss:
            self._metrics = settings.with_one_to_stop_on(self._metrics, self.loss)
        elif not callable(obj):
            parameters.require_no_margins(self._metrics)
        self.fevals += [as_feval(metric, self._scored) for metric in self._metrics]
        self._title = repr(self.loss) if self.loss else name_of(obj)
        self._last = no_split.LastPair()
        if obj is not None:
            self.params["objective"] = self._last.watching(obj) if callable(obj) else obj

    @property
    def has_own_objective(self) -> bool:
        """A loss or a callback, and not one of LightGBM's."""
        return callable(self.params.get("objective"))

    @property
    def reads(self) -> RowReaders:
        return RowReaders([self.loss, *self._metrics])

    @contextmanager
    def callbacks(self, others: Any) -> Iterator[list[Any]]:
        """Ours and the user's. Train inside the block, where kernels keep to LightGBM's number of threads."""
        callbacks = list(others or ()) + [WithoutReset()] * self.has_own_objective
        if self.loss:
            settings.require_no_plain_margins(self._metrics, self.loss, describe(self.loss).link.name)
            undirected = [metric.name for metric in self._metrics if not settings.has_direction(metric)]
            callbacks = [self._reordering, *callbacks, held_out.BeforeStopping(self.keep_shift, undirected)]
        with threads.limited_to(int(parameters.pop(dict(self.params), parameters.THREADS) or 0)):
            yield callbacks

    def hold_out(self, valid_sets: Iterable[Any], callbacks: Any) -> None:
        """Name the sets that are not trained on. With early stopping, the first fits the spread's shift."""
        if self._scored and held_out.stops_early(self.params, callbacks or ()):
            self._scored.held_out = next(iter(valid_sets), None)

    def keep_shift(self, n_rounds: int) -> None:
        for fold in self.folds:
            fold.keep_shift(n_rounds)
        if self._scored and self._scored.shift:
            self._scored.shift.keep(n_rounds)

    def evaluate(self, scores: np.ndarray, dataset: Any) -> list[Any]:
        """All of `fevals` as one."""
        results = [feval(scores, dataset) for feval in self.fevals]
        return [one for result in results for one in (result if isinstance(result, list) else [result])]

    def finish(self, booster: lightgbm.Booster, train_set: Any) -> list[str]:
        """Write the start value and the link into the model, and return any warnings about it."""
        verdicts = [self._why_constant(booster, train_set)]
        if self._scored:
            start, link = self._scored.start, describe(self._scored.loss).link
            if self._scored.shift:
                shift = self._scored.shift.of(booster.best_iteration) if booster.best_iteration > 0 else None
                verdicts += [too_narrow(self.loss)] * (shift is None)
                start = start if shift is None else start + shift
            text = model_text.completed(booster.model_to_string(num_iteration=-1), link, start)
            booster.model_from_string(text).free_dataset()
            # SHAP and the converters to ONNX look here for the link, and not in the model.
            booster.params["objective"] = model_text.objective_for(link) or "none"
        return [verdict for verdict in verdicts if verdict]

    def _why_constant(self, booster: lightgbm.Booster, train_set: Any) -> str:
        if self._last.pair is None or booster.feature_importance(iteration=-1).any():
            return ""
        grad, hess = (np.reshape(part, (train_set.num_data(), -1), order="F") for part in self._last.pair)
        limits = model_text.split_limits(booster.model_to_string())
        return no_split.explain(self._title, grad, hess, train_set.get_weight(), limits, ALONE)


def _require_same_link(loss: Loss, named: Any, init_model: Any) -> None:
    parameters.require_link(loss, named, "the parameters ask for the objective")
    if init_model is not None:
        model = init_model if isinstance(init_model, lightgbm.Booster) else lightgbm.Booster(model_file=init_model)
        stored = model_text.objective_of(model.model_to_string(num_iteration=1))
        parameters.require_link(loss, stored, "the model to continue has the objective")
