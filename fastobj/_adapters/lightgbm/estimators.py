"""LightGBM's scikit-learn estimators, steered as `fastobj.lightgbm.train` is."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import lightgbm
import numpy as np

from ..._losses.base import Loss
from ..._model.description import describe
from .. import estimator_rules as rules
from .. import predicting, scoring, settings, stored_loss
from ..overriding import overriding
from ..warning import warn
from . import internals, model_text, parameters
from .steering import LightGBMSteering

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(f'fastobj\'s estimators need an extra: pip install "fastobj[sklearn]" ({error})') from error

_NESTED = ("objective",)


class _Asked(NamedTuple):
    """The arguments of LightGBM's `predict` after the features."""

    raw_score: bool
    start_iteration: int
    num_iteration: int | None
    pred_leaf: bool
    pred_contrib: bool
    validate_features: bool

    @property
    def are_predictions(self) -> bool:
        return not (self.raw_score or self.pred_leaf or self.pred_contrib)


class _Datasets:
    """LightGBM's `fit` makes its own Datasets, and shows them to no metric. This callback meets them first."""

    steering: LightGBMSteering

    def __init__(self, row_data: Any, tables: dict[str, Any], callbacks: Any) -> None:
        """`tables` has the per-row data of the evaluation sets, by their names."""
        self.before_iteration, self.order = True, -math.inf
        self._row_data, self._tables, self._callbacks = row_data, tables, callbacks
        self._all: list[lightgbm.Dataset] = []

    def __call__(self, env: Any) -> None:
        if self._all:
            return
        booster, reads = env.model, self.steering.reads
        reads.attach(booster.train_set, self._row_data)
        for name, dataset in zip(booster.name_valid_sets, booster.valid_sets, strict=True):
            reads.attach(dataset, self._tables.get(name))
        self.steering.hold_out(booster.valid_sets, self._callbacks, booster.train_set)
        self._all = [booster.train_set, *booster.valid_sets]

    def metric(self) -> Callable[[np.ndarray, np.ndarray], list[Any]]:
        """A function, and so not copied when LightGBM copies its metrics."""

        def evaluate(labels: np.ndarray, scores: np.ndarray) -> list[Any]:
            """Each Dataset keeps one array of labels, by which it is known."""
            (dataset,) = (dataset for dataset in self._all if dataset.get_label() is labels)
            return self.steering.evaluate(scores, dataset)

        vars(evaluate)["__signature__"] = inspect.signature(evaluate)  # for which LightGBM asks in every round
        return evaluate


def _as_callback(metric: Any) -> Any:
    """An estimator's plain metric takes `(y_true, y_pred)`, but in training it is called on a Dataset."""
    if not callable(metric) or isinstance(metric, type) or rules.needs_steering(metric):
        return metric
    return functools.wraps(metric, updated=())(internals.as_metric_of_datasets(metric))


def _names_of_sets(options: dict[str, Any]) -> list[str]:
    """The names that LightGBM gives the evaluation sets. One set may stand alone, as a pair or as `eval_X`."""
    pairs, features = options.get("eval_set"), options.get("eval_X")
    if pairs is not None:
        count = 1 if isinstance(pairs, tuple) else len(pairs)
    else:
        count = len(features) if isinstance(features, tuple) else int(features is not None)
    given = settings.as_list(options.get("eval_names"))
    return [given[index] if index < len(given) else f"valid_{index}" for index in range(count)]


class _LightGBMEstimator(internals.WithOwnParameters):
    """What the estimators add. It has no `get_params`: LightGBM's takes a first base that has one for its parent."""

    objective: Any
    # What follows "LGBM" in the name of the class.
    _role: str
    # The loss of the last fit, whatever `objective` is now.
    _loss: Loss | None = None
    # The same with the parameters that it took over, such as `alpha`.
    _trained_loss: Loss | None = None
    # The metric with the threshold or the cuts that it found.
    _decision: Any = None

    if TYPE_CHECKING:  # LightGBM's own signature takes no loss

        def __init__(
            self,
            *,
            objective: Loss | str | Callable[..., Any] | None = ...,
            boosting_type: str = ...,
            num_leaves: int = ...,
            max_depth: int = ...,
            learning_rate: float = ...,
            n_estimators: int = ...,
            subsample_for_bin: int = ...,
            class_weight: dict[Any, float] | str | None = ...,
            min_split_gain: float = ...,
            min_child_weight: float = ...,
            min_child_samples: int = ...,
            subsample: float = ...,
            subsample_freq: int = ...,
            colsample_bytree: float = ...,
            reg_alpha: float = ...,
            reg_lambda: float = ...,
            random_state: Any = ...,
            n_jobs: int | None = ...,
            importance_type: str = ...,
            **kwargs: Any,
        ) -> None: ...

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        *,
        eval_set: Any = None,
        eval_sample_weight: Any = None,
        eval_metric: Any = None,
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        row_data: Any = None,
        row_data_eval_set: Sequence[Any] | None = None,
        **options: Any,
    ) -> Self:
        """LightGBM's `fit`, whose `eval_metric` takes ours too, and per-row data for a custom loss or metric.

        `row_data` is a data frame, which scikit-learn slices with the rows, or a mapping, which it does not.
        `row_data_eval_set` has one for each evaluation set.
        """
        model: Any = self
        options |= {"eval_set": eval_set, "eval_sample_weight": eval_sample_weight, "init_model": init_model}
        options |= {"categorical_feature": categorical_feature}
        fit = functools.partial(super().fit, X, y, sample_weight, init_score)  # type: ignore[misc]
        objective = parameters.pop(model.get_params(), parameters.OBJECTIVE[1:]) or self.objective
        rules.require_a_reader(row_data, objective, eval_metric)
        if not parameters.is_built_in(objective):
            settings.require_objective(objective)
        if not callable(objective) and not rules.needs_steering(eval_metric):
            internals.set_objective(self, self.objective)
            self._loss = self._trained_loss = self._decision = None
            return fit(eval_metric=eval_metric, callbacks=callbacks, **options)

        if self._role == "Classifier":
            rules.require_order_of_grades(y, objective, eval_metric)
        names = _names_of_sets(options)
        rules.require_a_table_each(row_data_eval_set, len(names))
        datasets = _Datasets(row_data, dict(zip(names, row_data_eval_set or (), strict=False)), callbacks)
        steered: list[Any] = [datasets]
        own_parameters = self._parameters

        def steer(params: dict[str, Any], stage: str) -> dict[str, Any]:
            """LightGBM asks for its parameters once it has checked the labels, and before it reads the callbacks."""
            datasets.steering = self._steering(own_parameters(params, stage), objective, eval_metric, options)
            steered.extend(until_fitted.enter_context(datasets.steering.callbacks(callbacks)))
            return dict(datasets.steering.params)

        internals.objective_of(self)  # for its checks
        overrides = {"_parameters": steer, internals.OBJECTIVE: self.objective}
        with ExitStack() as until_fitted, overriding(self, overrides):
            fit(eval_metric=datasets.metric(), callbacks=steered, **self._with_labels_as_trained(y, options))
            chosen = internals.objective_of(self)
        self._loss = objective if isinstance(objective, Loss) else None
        steering = datasets.steering
        # After a fit with a loss, `predict` goes by the name in the model.
        internals.set_objective(self, (steering.link and model_text.objective_for(steering.link)) or chosen)
        if verdict := steering.finish(model.booster_):
            warn(verdict)
        self._trained_loss = stored_loss.as_trained(steering.loss, model.booster_)
        self._decision = stored_loss.decision_of(self) if steering.metrics else None
        if self._role == "Classifier":
            predicting.warn_if_undecided(eval_metric, self._decision)
        return self

    def _margins(self, predict: Callable[..., Any], asked: _Asked, row_data: Any) -> np.ndarray | None:
        """With the offset. None if LightGBM can give what is asked for by itself."""
        loss = self._trained_loss or self._loss
        if asked.pred_leaf or asked.pred_contrib:
            if row_data is not None:
                raise ValueError("row_data is for an offset, which no leaf and no contribution has")
            return None
        if not predicting.needs_margins(loss, row_data):
            return None
        return predicting.with_offset(loss, predict(*asked._replace(raw_score=True)), row_data)

    # scikit-learn's metadata routing reads the parameters from this signature.
    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        *,
        row_data: Any = None,
        **options: Any,
    ) -> Any:
        """LightGBM's `predict`. The loss's offset is added if its column is given as `row_data`.

        A regressor gives a distribution's mean, the expected grade, or else the first of several outputs for one label.
        A classifier uses the threshold or the cuts that its fit has found, if any.
        """
        asked = _Asked(raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib, validate_features)
        return self._predicted(X, asked, row_data, options)

    def _predicted(self, X: Any, asked: _Asked, row_data: Any, options: dict[str, Any]) -> Any:
        predict, loss = functools.partial(super().predict, X, **options), self._trained_loss or self._loss  # type: ignore[misc]
        if (margins := self._margins(predict, asked, row_data)) is not None:
            return margins if asked.raw_score else predicting.amounts(loss, margins)
        # A model that names an objective has applied its link.
        is_done = loss is None or not asked.are_predictions or model_text.objective_for(describe(loss).link)
        return predict(*asked) if is_done else predicting.amounts(loss, predict(*asked))

    def _steering(
        self, params: dict[str, Any], objective: Any, eval_metric: Any, options: dict[str, Any]
    ) -> LightGBMSteering:
        model: Any = self
        metrics = [_as_callback(metric) for metric in settings.as_list(eval_metric) if not isinstance(metric, str)]
        names = [metric for metric in settings.as_list(eval_metric) if isinstance(metric, str)]
        if isinstance(objective, Loss | type):
            params["objective"] = objective
        if isinstance(objective, Loss):
            rules.require_task(objective, "fastobj.lightgbm.LGBM", self._role)
            # LightGBM's default is squared error for any regressor, by which a quantile's training would stop.
            if not (model.get_params().keys() & set(parameters.METRIC) or "eval_at" in options | model.get_params()):
                del params["metric"]
        names = self._adapted(params, objective, names)
        if names:
            params["metric"] = list(dict.fromkeys([*names, *parameters.metric_names(params)]))
        init_model = options["init_model"]
        init_model = init_model.booster_ if isinstance(init_model, lightgbm.LGBMModel) else init_model
        return LightGBMSteering(params, None, metrics, None, init_model)

    def _adapted(self, params: dict[str, Any], objective: Any, metric_names: list[str]) -> list[str]:
        """A classifier adapts the parameters and the metrics' names to its classes."""
        return metric_names

    def _with_labels_as_trained(self, y: Any, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def _parameters(self, params: dict[str, Any], stage: str) -> dict[str, Any]:
        nested = rules.nested_parameters(self, _NESTED)
        if stage == "predict" and self._loss:  # LightGBM would check them against a `num_class` that is not there
            params |= {"objective": "none", "metric": "None"}
        return {name: value for name, value in params.items() if name not in nested}

    def set_params(self, **params: Any) -> Self:
        """LightGBM's `set_params`, and `objective__gamma=...` replaces the loss with one that has that parameter."""
        params = rules.unnested(self, params, _NESTED)
        # A fitted classifier that saw a function here would predict margins.
        with overriding(self, {internals.OBJECTIVE: internals.objective_of(self)}):
            return super().set_params(**params)  # type: ignore[misc]

    def __sklearn_tags__(self) -> Any:
        return rules.restricted_tags(super().__sklearn_tags__(), self.objective)  # type: ignore[misc]

    @property
    def objective_(self) -> Any:
        """The objective of the last fit."""
        return self._loss or super().objective_  # type: ignore[misc]


class LGBMRegressor(_LightGBMEstimator, lightgbm.LGBMRegressor):  # type: ignore[misc]
    """`lightgbm.LGBMRegressor` that takes fastobj losses as `objective`, and metrics as `eval_metric` in `fit`."""

    # Stored pickles name the class by its public path.
    __module__ = "fastobj.lightgbm"
    _role = "Regressor"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (rules.nested_parameters(self, _NESTED) if deep else {})

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, row_data: Any = None) -> float:
        """R² where the loss predicts the mean. Otherwise it follows the loss, and higher is better."""
        return scoring.score(self, self._trained_loss or self._loss, super().score, X, y, sample_weight, row_data)

    @property
    def _has_distribution(self) -> bool:
        return self._loss is not None and describe(self._loss).link.family is not None

    def predict_distribution(self, X: Any, *, row_data: Any = None, **options: Any) -> Any:
        """Each row's distribution, as from `loss.distribution`. Further options are those of `predict`.

        The loss's offset is added if its column is given as `row_data`.
        """
        loss: Any = self.objective_
        rules.require_distribution(describe(loss).link if isinstance(loss, Loss) else None)
        return loss.distribution(self.predict(X, raw_score=True, **options), row_data=row_data)


class LGBMClassifier(_LightGBMEstimator, lightgbm.LGBMClassifier):  # type: ignore[misc]
    """`lightgbm.LGBMClassifier` that takes fastobj losses as `objective`, and metrics as `eval_metric` in `fit`."""

    __module__ = "fastobj.lightgbm"
    _role = "Classifier"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (rules.nested_parameters(self, _NESTED) if deep else {})

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, row_data: Any = None) -> float:
        """Accuracy where the loss weighs all classes alike. Otherwise it follows the loss, and higher is better."""
        return scoring.score(self, self._trained_loss or self._loss, super().score, X, y, sample_weight, row_data)

    def predict_proba(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        *,
        row_data: Any = None,
        **options: Any,
    ) -> Any:
        """LightGBM's `predict_proba`. The loss's offset is added if its column is given as `row_data`."""
        asked = _Asked(raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib, validate_features)
        predict: Any = functools.partial(super().predict_proba, X, **options)
        if (margins := self._margins(predict, asked, row_data)) is None:
            return predict(*asked)
        return margins if raw_score else predicting.chances(self._trained_loss or self._loss, margins)

    def _predicted(self, X: Any, asked: _Asked, row_data: Any, options: dict[str, Any]) -> Any:
        found = self.predict_proba(X, *asked, row_data=row_data, **options)
        if not asked.are_predictions or callable(internals.objective_of(self)):  # then they are margins
            return found
        return self.classes_[predicting.classes(found, self._decision)]

    def decision_function(self, X: Any, **options: Any) -> Any:
        """Margins. For two classes scikit-learn wants one column, the log-odds, where a softmax has two."""
        margins: Any = self.predict(X, raw_score=True, **options)
        return margins[:, 1] - margins[:, 0] if margins.shape[1:] == (2,) else margins

    def _adapted(self, params: dict[str, Any], objective: Any, metric_names: list[str]) -> list[str]:
        n_classes = internals.n_classes_of(self)
        is_multiclass = n_classes > 2 or parameters.link_of(objective) == "softmax"
        if isinstance(objective, Loss):
            is_multiclass = describe(objective).link.task.counts_classes
            if count := rules.num_class(objective, n_classes):
                params["num_class"] = max(count, 2)  # LightGBM's own takes labels of one class, too
        # As in LightGBM, "logloss" and "error" mean the kind that suits the classes, whatever their prefix.
        bare = [name.removeprefix("binary_").removeprefix("multi_") for name in metric_names]
        prefix = "multi_" if is_multiclass else "binary_"
        pairs = zip(bare, metric_names, strict=True)
        return [prefix + stem if stem in ("logloss", "error") else name for stem, name in pairs]

    def _with_labels_as_trained(self, y: Any, options: dict[str, Any]) -> dict[str, Any]:
        """LightGBM 4.7 numbers the classes of `y` and of `eval_set`, but takes those of `eval_y` as they are."""
        features, labels = options.get("eval_X"), options.get("eval_y")
        if features is None or labels is None or np.array_equal(classes := np.unique(y), np.arange(len(classes))):
            return options
        pairs = list(zip(features, labels, strict=True)) if isinstance(features, tuple) else [(features, labels)]
        return options | {"eval_set": pairs, "eval_X": None, "eval_y": None}


class LGBMRanker(_LightGBMEstimator, lightgbm.LGBMRanker):  # type: ignore[misc]
    """`lightgbm.LGBMRanker` that takes fastobj losses as `objective`, and metrics as `eval_metric` in `fit`."""

    __module__ = "fastobj.lightgbm"
    _role = "Ranker"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (rules.nested_parameters(self, _NESTED) if deep else {})

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        *,
        row_data: Any = None,
        **options: Any,
    ) -> Self:
        """LightGBM's `fit`, in which `group` has the queries' sizes, and per-row data as in `LGBMRegressor`."""
        return super().fit(X, y, sample_weight, init_score, group=group, row_data=row_data, **options)
