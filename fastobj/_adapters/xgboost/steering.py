"""The callback through which `train`, `cv`, the estimators, Dask and Spark steer XGBoost's own training loop."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import xgboost
from xgboost.callback import EarlyStopping, EvaluationMonitor, LearningRateScheduler, TrainingCallback

from ..._data.rows import Bounds
from ..._losses.base import Loss
from ..._model.description import describe
from ...metrics._base import Metric
from ...metrics._function import name_of
from .. import settings, stored_loss
from ..attaching import ColumnNeeds
from ..dask import workers as dask_workers
from ..objective_parameters import is_set, with_objective_parameters
from ..warning import warn
from . import carriers, internals, parameters, patches, stopping
from .driver import RoundDriver
from .preparing import TrainingSetup

# The attribute in which a worker's booster tells the client that it was finished, with any warning, as JSON.
_RECEIPT = "fastobj_warning"
_NEVER_SAVING = (EarlyStopping, EvaluationMonitor, LearningRateScheduler)


def as_dict(params: Any) -> dict[str, Any]:
    """A copy. XGBoost also takes a list of pairs, so that `eval_metric` can repeat."""
    if params is None or isinstance(params, Mapping):
        return dict(params or {})
    names = [name for key, value in params if key == "eval_metric" for name in settings.as_list(value)]
    return dict(params) | ({"eval_metric": names} if names else {})


def _loss_of(xgb_model: Any) -> Loss | None:
    return None if xgb_model is None else stored_loss.as_given(carriers.as_booster(xgb_model))


class XGBoostSteering(TrainingCallback):
    """`params` is what to start XGBoost with. Each booster's driver sets the rest, once there is data."""

    def __init__(
        self, params: Any, obj: Any, metrics: Any, *, feval: Any = None, xgb_model: Any = None, stores_link: bool = True
    ) -> None:
        super().__init__()
        self.params = as_dict(params)
        named = self.params.pop("objective", None)
        obj, named = settings.chosen_objective(obj, named, settings.may_be_built_in(named), lambda: _loss_of(xgb_model))
        self.params |= {} if named is None else {"objective": named}
        # In cross-validation each fold has settings of its own.
        self.folds: list[XGBoostSteering] = []
        self._driven = patches.DrivenBoosters()
        self.loss = obj if isinstance(obj, Loss) else None
        # Anything else is XGBoost's to call.
        self.obj = None if self.loss else obj
        self.chosen: dict[str, Any] = {}
        self.continuing, self.stores_link = xgb_model is not None, stores_link
        # Whether training runs in another process, whose warnings nobody would see.
        self.remote = False
        self._is_finished = False
        self._remembered: Loss | None = None
        # The loop's callbacks that stop early, with any that XGBoost adds.
        self._stoppers: list[Any] = []
        self._drivers: dict[xgboost.Booster, RoundDriver] = {}

        named = settings.as_list(self.params.pop("eval_metric", None))
        built_in = [metric for metric in named if isinstance(metric, str)]
        if self.loss:
            self.loss = self._reconciled(self.loss, built_in)
        self.link = describe(self.loss).link.name if self.loss else carriers.link_of(self.params.get("objective"))
        if built_in:
            self.params["eval_metric"] = built_in
        given = [metric for metric in named if not isinstance(metric, str)] + settings.as_list(metrics)
        if not self.loss:
            is_risk = carriers.is_risk(self.params.get("objective"))
            given = [metric._with_risk_direction(is_risk) if isinstance(metric, Metric) else metric for metric in given]
        if self.loss and not (built_in or given or feval):
            given = [self.loss.metric()]
        # Others' callbacks get what XGBoost gives them, `feval` always margins.
        self.metrics = settings.to_log(settings.as_list(feval), self.loss, plain_get_margins=True)
        self.metrics += settings.to_log(given, self.loss, plain_get_margins=obj is not None)

    def __hash__(self) -> int:
        """XGBoost before 3.1.2 runs its callbacks in the order of a set, where 0 comes first.

        This one must: early stopping may cut the model, which has to be finished by then.
        """
        return 0

    def _reconciled(self, loss: Loss, built_in_metrics: list[str]) -> Loss:
        carriers.require_version(loss)
        objective = self.params.pop("objective", None)
        if objective is not None and self.stores_link:
            loss = loss._with_link(carriers.link_of(objective))
            carriers.require_link(loss, objective, "the parameters ask for the objective")
        base_score = self.params.pop("base_score", None)
        if not is_set(self.params.pop("boost_from_average", None), default=True) and not self.continuing:
            base_score = parameters.UNFITTED_BASE_SCORE if base_score is None else base_score
        chosen = {
            "objective": objective if objective in carriers.HARMLESS_OBJECTIVES else None,
            # XGBoost reads a base score through the link, so it has to wait for the carrier.
            "base_score": base_score,
            # It forgets an updater whenever a configured booster gets parameters that leave it out.
            **{name: self.params.get(name) for name in ("updater", "max_delta_step", "disable_default_eval_metric")},
        }
        self.chosen = {name: value for name, value in chosen.items() if value is not None}
        loss = with_objective_parameters(loss, self.params, parameters.OF_OBJECTIVES, built_in_metrics)
        # Only the carrier reads this one, and until that is set XGBoost would call it unused.
        if (depth := self.params.pop(parameters.RANKING_DEPTH, None)) is not None:
            self.chosen[parameters.RANKING_DEPTH] = depth
        loss = settings.with_positive_weight(loss, self.params.pop("scale_pos_weight", None))
        self._remembered = loss
        return settings.with_classes(loss, self.params.pop("num_class", None))

    @property
    def custom_metrics(self) -> list[Any]:
        return [one.metric for one in self.metrics]

    @property
    def reads(self) -> ColumnNeeds:
        return ColumnNeeds([self.loss, *self.custom_metrics])

    @property
    def takes_bounds(self) -> bool:
        return self.loss is not None and describe(self.loss).bounds is Bounds.IF_GIVEN

    def maximize(self, given: bool | None) -> bool | None:
        """The direction of XGBoost's own early stopping: the user's, or that of the last metric if it is ours."""
        last = self.custom_metrics[-1] if self.metrics else None
        return last.maximize if given is None and isinstance(last, Metric) else given

    @contextmanager
    def callbacks(self, others: Any, xgboosts: Iterable[Any] = ()) -> Iterator[list[Any]]:
        """This callback, then the others. `xgboosts` are like those that XGBoost will add by itself.

        Train inside the block. However that ends, no booster or callback stays patched.
        """
        callbacks = [self, *settings.as_list(others)]
        settings.require_no_plain_margins(self.metrics, self.loss, self.link)
        stopping.require_directions([*callbacks, *xgboosts], self.custom_metrics)
        directions = stopping.directions(callbacks, self.custom_metrics)
        with patches.directing(directions), self._driven.released_afterwards():
            yield callbacks
        if not (self._is_finished or self.remote):
            raise _unfinished()

    def setup(self) -> TrainingSetup:
        title = repr(self.loss) if self.loss else name_of(self.obj)
        return TrainingSetup(
            self.loss, title, self.metrics, self.chosen, self.continuing, self.stores_link, remembered=self._remembered
        )

    def complete_matrices(self, dtrain: xgboost.DMatrix, evals: Any) -> None:
        """On a worker, give the matrices what XGBoost has left out."""
        dask_workers.complete_matrices(self.reads, dtrain)

    def _make_drivers(
        self, callbacks: list[Any], boosters: Sequence[internals.BoosterWithData], xgb_model: Any
    ) -> None:
        self._drivers, self._stoppers = {}, stopping.among(callbacks)
        are_users = any(not isinstance(one, (XGBoostSteering, *_NEVER_SAVING)) for one in callbacks)
        for (booster, dtrain, evals), steering in zip(boosters, self.folds or [self], strict=True):
            self.complete_matrices(dtrain, evals)
            setup, watched = steering.setup(), stopping.watched_among(evals, self._stoppers)
            driver = RoundDriver(setup._replace(is_a_fold=bool(self.folds)), booster, dtrain, watched, xgb_model)
            driver.beside_callbacks(are_users=are_users)
            self._drivers[booster] = driver

    def before_training(self, model: Any) -> Any:
        self._make_drivers(*internals.training_under_way(model))
        for booster, driver in self._drivers.items():
            self._driven.add(booster, driver)
        return model

    def before_iteration(self, *_: Any) -> bool:  # type: ignore[override]
        return all([driver.training.has_stopped for driver in self._drivers.values()])

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        stopping.await_a_change(self._stoppers, evals_log)
        for driver in self._drivers.values():
            driver.require_a_round()
            driver.get_best = partial(stopping.best_after, self._stoppers, epoch, evals_log)
        return False

    def after_training(self, model: Any) -> Any:
        """Later callbacks get a plain booster, and so does the client of a worker that has only a copy of this."""
        self._driven.release()
        drivers, self._drivers, self._is_finished = self._drivers, {}, bool(self._drivers)
        stopping.require_a_score(self._stoppers)
        verdict = next(filter(None, [driver.finish() for driver in drivers.values()]), "")
        if self.remote and drivers:
            model.set_attr(**{_RECEIPT: json.dumps(verdict)})
        elif verdict:
            warn(verdict)
        return model


def _unfinished() -> RuntimeError:
    return internals.XGBOOST.changed("its loop has not called our callback before and after training")


def take_receipt(booster: xgboost.Booster) -> None:
    """On the client, for a booster that workers have trained."""
    if (receipt := booster.attr(_RECEIPT)) is None:
        raise _unfinished()
    booster.set_attr(**{_RECEIPT: None})
    if verdict := json.loads(receipt):
        warn(verdict)
