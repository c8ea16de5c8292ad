"""XGBoost's scikit-learn estimators, steered as `fastobj.train` is."""

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xgboost

from ..._data.arrays import as_columns, on_the_host
from ..._losses.base import Loss
from ..._losses.grouped import LambdaRank
from ..._model.description import describe
from ..._model.links import Link, Task
from ..._passes.threads import run_on
from ...metrics import MAP, NDCG
from ...metrics._base import Metric
from .. import estimator_rules as rules
from .. import notes, predicting, scoring, settings, stored_loss
from ..overriding import overriding
from . import carriers, internals, patches, stopping
from .steering import XGBoostSteering

try:
    from sklearn.utils.class_weight import compute_sample_weight
except ImportError as error:
    raise ImportError(f'fastobj\'s estimators need an extra: pip install "fastobj[sklearn]" ({error})') from error

_Scored = Metric | str | Callable[..., Any]
_NESTED = ("objective", "eval_metric")
_FOR_THE_NEXT_FIT = (*_NESTED, "base_score")
_MOVED_TO_STEERING = ("objective", "base_score", "scale_pos_weight", "max_delta_step", "num_class", "eval_metric")


class _XGBoostEstimator:
    """What the estimators add. It has no `get_params`: XGBoost's takes a first base that has one for its parent."""

    objective: Any
    eval_metric: Any
    # What follows "XGB" in the name of the class.
    _role: str
    _trained_loss: Loss | None

    if TYPE_CHECKING:  # a decorator hides XGBoost's own signature. Its rarer parameters are among `kwargs`

        def __init__(
            self,
            *,
            objective: Loss | str | Callable[..., Any] | None = ...,
            eval_metric: _Scored | Sequence[_Scored] | None = ...,
            max_depth: int | None = ...,
            max_leaves: int | None = ...,
            max_bin: int | None = ...,
            grow_policy: str | None = ...,
            learning_rate: float | None = ...,
            n_estimators: int | None = ...,
            booster: str | None = ...,
            tree_method: str | None = ...,
            n_jobs: int | None = ...,
            gamma: float | None = ...,
            min_child_weight: float | None = ...,
            max_delta_step: float | None = ...,
            subsample: float | None = ...,
            colsample_bytree: float | None = ...,
            reg_alpha: float | None = ...,
            reg_lambda: float | None = ...,
            scale_pos_weight: float | None = ...,
            base_score: float | Sequence[float] | None = ...,
            random_state: Any = ...,
            monotone_constraints: Any = ...,
            device: str | None = ...,
            enable_categorical: bool = ...,
            early_stopping_rounds: int | None = ...,
            callbacks: Sequence[xgboost.callback.TrainingCallback] | None = ...,
            **kwargs: Any,
        ) -> None: ...

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        row_data: Any = None,
        row_data_eval_set: Sequence[Any] | None = None,
        **options: Any,
    ) -> Self:
        """XGBoost's `fit`, and per-row data for a custom loss or metric.

        `row_data` is a data frame, which scikit-learn slices with the rows, or a mapping, which it does not.
        `row_data_eval_set` has one for each evaluation set.
        """
        model: Any = self
        sample_weight = self._weights_for(y, sample_weight)
        fit = functools.partial(
            super().fit,  # type: ignore[misc]
            X,
            y,
            sample_weight=sample_weight,
            base_margin=base_margin,
            verbose=verbose,
            xgb_model=xgb_model,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            **options,
        )
        rules.require_a_reader(row_data, self.objective, self.eval_metric)
        callbacks = settings.as_list(model.callbacks) + stopping.after(model.early_stopping_rounds)
        if not settings.may_be_built_in(self.objective):
            settings.require_objective(self.objective)
        if not callable(self.objective) and not rules.needs_steering(self.eval_metric):
            stopping.require_directions(callbacks, [*filter(callable, settings.as_list(self.eval_metric))])
            fit(eval_set=eval_set)
            notes.into_xgboost(model.get_booster(), dict.fromkeys(notes.ALL))  # those of `xgb_model`
            self._trained_loss = None
            return self

        steering = self._steering(y, xgb_model)
        eval_set = list(eval_set or ())
        rules.require_a_table_each(row_data_eval_set, len(eval_set))
        # XGBoost builds one matrix from each pair of X and y, but reuses the training matrix for the same pair.
        tables, for_training_set = {id(y): row_data}, [row_data]
        for index, table in enumerate(row_data_eval_set or ()):
            if table is not row_data or eval_set[index][1] is not y:
                eval_set[index] = (eval_set[index][0], copy.copy(eval_set[index][1]))
                tables[id(eval_set[index][1])] = table

        def make(create: Callable[..., xgboost.DMatrix], label: Any, **given: Any) -> xgboost.DMatrix:
            if steering.takes_bounds and np.shape(label)[1:] == (2,):  # XGBoost would take them for two targets
                dmatrix, (lower, upper) = create(label=None, **given), as_columns(label, "the bounds").T
                dmatrix.set_info(label_lower_bound=lower.copy(), label_upper_bound=upper.copy())
            else:
                dmatrix = create(label=label, **given)
            table = for_training_set.pop() if for_training_set else tables.get(id(label))
            if given.get("qid") is not None:  # the matrix keeps only the sizes of its queries
                steering.reads.attach(dmatrix, {"qid": on_the_host(given["qid"])})
            return steering.reads.attach(dmatrix, table)

        replaced = {name: steering.params.get(name) for name in _MOVED_TO_STEERING}
        if steering.obj is not None:
            replaced["objective"] = steering.obj
        overrides = {
            **{name: value for name, value in replaced.items() if name != "num_class"},
            "kwargs": {name: value for name, value in steering.params.items() if name not in replaced},
            "early_stopping_rounds": None,
        }
        has_grades = settings.is_of_grades(steering.loss)
        with (
            steering.callbacks(callbacks) as steered,
            overriding(self, overrides | {"callbacks": steered}),
            patches.making_matrices(self, make),
            patches.with_one_output(self, carriers.OF_MARGINS) if has_grades else nullcontext(),
        ):
            fit(eval_set=eval_set or None)
        self._trained_loss = stored_loss.as_trained(steering.loss, model.get_booster())
        if self._role == "Classifier":
            predicting.warn_if_undecided(self.eval_metric, stored_loss.decision_of(self))
        return self

    def _weights_for(self, y: Any, sample_weight: Any) -> Any:
        return sample_weight

    def _loss_of_model(self) -> Loss | None:
        """The loss of the last fit, with the parameters that it took over. For a loaded model, the objective."""
        loss = vars(self).get("_trained_loss", self.objective)
        return loss if isinstance(loss, Loss) else None

    def _as_callback(self, metric: Any) -> Any:
        """An estimator's plain metric takes `(y_true, y_pred)`, but in training it is called on a DMatrix."""
        if not callable(metric) or rules.needs_steering(metric):
            return metric
        return functools.wraps(metric, updated=())(internals.as_metric_of_matrices(metric))

    def _steering(self, y: Any, xgb_model: Any) -> XGBoostSteering:
        params = {name: getattr(self, name, None) for name in _MOVED_TO_STEERING} | getattr(self, "kwargs", {})
        obj = params.pop("objective") if callable(self.objective) else None
        params["eval_metric"] = [*map(self._as_callback, settings.as_list(self.eval_metric))]
        classifier = self._role == "Classifier"
        if isinstance(obj, Loss):
            rules.require_task(obj, "fastobj.XGB", self._role)
            if classifier and (count := rules.num_class(obj, len(np.unique(y)))):
                params["num_class"] = count
        steering = XGBoostSteering(params, obj, None, xgb_model=xgb_model)
        if classifier and steering.obj is not None:  # XGBoost chooses the link by the number of classes
            steering.link = "softmax" if len(np.unique(y)) > 2 else "logit"
        return steering

    def set_params(self, **params: Any) -> Self:
        """XGBoost's `set_params`, and `objective__gamma=...` replaces the loss with one that has that parameter."""
        params = rules.unnested(self, params, _NESTED)
        if not rules.needs_steering(self.objective, self.eval_metric, *map(params.get, _NESTED)):
            return super().set_params(**params)  # type: ignore[misc]
        # XGBoost hands every parameter to a fitted booster. These would change its link or its start, or be refused.
        vars(self).update({name: params.pop(name) for name in _FOR_THE_NEXT_FIT if name in params})
        with overriding(self, dict.fromkeys(_FOR_THE_NEXT_FIT)):
            return super().set_params(**params)  # type: ignore[misc]

    def __sklearn_tags__(self) -> Any:
        return rules.restricted_tags(super().__sklearn_tags__(), self.objective)  # type: ignore[misc]

    def get_xgb_params(self) -> dict[str, Any]:
        nested = rules.nested_parameters(self, _NESTED)
        return {name: value for name, value in super().get_xgb_params().items() if name not in nested}  # type: ignore[misc]

    def load_model(self, fname: Any) -> None:
        """XGBoost's `load_model`, and the loss that the model was trained with becomes the objective.

        A loss that this estimator was given stays, for the next `fit`.
        """
        before = {name: getattr(self, name) for name in ("objective", "base_score")}
        is_given = rules.is_ours(self.objective) and self.objective is not vars(self).get("_loaded_loss")
        vars(self).pop("_trained_loss", None)
        super().load_model(fname)  # type: ignore[misc]
        if (loss := stored_loss.as_given(self.get_booster())) is not None:  # type: ignore[attr-defined]
            # XGBoost has made the model's start a parameter, where it would replace the start of the next fit.
            vars(self).update(before, objective=loss, _trained_loss=loss, _loaded_loss=loss)
        if is_given:
            vars(self).update(before)

    # scikit-learn's metadata routing reads the parameters from this signature.
    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
        *,
        row_data: Any = None,
    ) -> Any:
        """XGBoost's `predict`. The loss's offset is added if its column is given as `row_data`.

        A regressor gives a distribution's mean, the expected grade, or else the first of several outputs for one label.
        A classifier uses the threshold or the cuts that its fit has found, if any.
        """
        given = {"validate_features": validate_features, "base_margin": base_margin, "iteration_range": iteration_range}
        predict = functools.partial(super().predict, X, **given)  # type: ignore[misc]
        if predicting.needs_margins(loss := self._loss_of_model(), row_data):
            margins = predicting.with_offset(loss, predict(output_margin=True), row_data)
            return margins if output_margin else self._of_margins(loss, margins)
        return predict(output_margin=True) if output_margin else self._by_xgboost(predict)

    def _of_margins(self, loss: Any, margins: np.ndarray) -> Any:
        return predicting.amounts(loss, margins)

    def _by_xgboost(self, predict: functools.partial[Any]) -> Any:
        return predict()


class XGBRegressor(_XGBoostEstimator, xgboost.XGBRegressor):  # type: ignore[misc]
    """`xgboost.XGBRegressor` that takes fastobj losses as `objective` and metrics as `eval_metric`."""

    # Stored pickles name the class by its public path.
    __module__ = "fastobj"
    # XGBoost 2 needs this to save a model, and scikit-learn no longer provides it.
    _estimator_type = "regressor"
    _role = "Regressor"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (rules.nested_parameters(self, _NESTED) if deep else {})

    def _by_xgboost(self, predict: functools.partial[Any]) -> Any:
        scores = predict()
        if (loss := self._loss_of_model()) and describe(loss).outputs.levels:
            return np.sort(scores, axis=-1)  # which XGBoost does only under the identity
        link = self._link_of_outputs()
        return link.point(scores, run_on(self.n_jobs)) if link else scores

    def predict_distribution(self, X: Any, *, row_data: Any = None, **options: Any) -> Any:
        """Each row's distribution, as from `loss.distribution`. Further options are those of `predict`.

        The loss's offset is added if its column is given as `row_data`.
        """
        family = rules.require_distribution(self._link_of_outputs())
        margins = self.predict(X, output_margin=True, row_data=row_data, **options)
        return family.forecast(margins.reshape(-1, len(family.links)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, row_data: Any = None) -> float:
        """R² where the loss predicts the mean. Otherwise it follows the loss, and higher is better."""
        return scoring.score(self, self._loss_of_model(), super().score, X, y, sample_weight, row_data)

    @property
    def _has_distribution(self) -> bool:
        return getattr(self._link_of_outputs(), "family", None) is not None

    def _link_of_outputs(self) -> Link | None:
        """The model says what its outputs are: `objective` may have been changed for the next `fit`."""
        return carriers.link_of_outputs(self.get_booster())


class XGBClassifier(_XGBoostEstimator, xgboost.XGBClassifier):  # type: ignore[misc]
    """`xgboost.XGBClassifier` that takes fastobj losses as `objective` and metrics as `eval_metric`."""

    __module__ = "fastobj"
    _estimator_type = "classifier"
    _role = "Classifier"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (rules.nested_parameters(self, _NESTED) if deep else {})

    def _weights_for(self, y: Any, sample_weight: Any) -> Any:
        """XGBoost would pass over `class_weight`, which scikit-learn's classifiers and LightGBM's have."""
        if (by_class := getattr(self, "kwargs", {}).get("class_weight")) is None:
            return sample_weight
        labels = on_the_host(y)
        return compute_sample_weight(by_class, labels) * (1 if sample_weight is None else np.ravel(sample_weight))

    def get_xgb_params(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_xgb_params().items() if name != "class_weight"}

    def load_model(self, fname: Any) -> None:
        super().load_model(fname)
        if settings.is_of_grades(loss := self._loss_of_model()) and (cuts := getattr(loss, "cuts", None)):
            self.n_classes_ = len(cuts) + 1

    def _of_margins(self, loss: Any, margins: np.ndarray) -> Any:
        are_labels = margins.ndim == 2 and describe(loss).link.task is Task.BINARY
        return predicting.classes(
            predicting.chances(loss, margins), stored_loss.decision_of(self), are_labels=are_labels
        )

    def _by_xgboost(self, predict: functools.partial[Any]) -> Any:
        if decision := stored_loss.decision_of(self):  # which gets what its metric got
            return decision.decide(on_the_host(xgboost.XGBModel.predict(self, *predict.args, **predict.keywords)))
        # XGBoost takes the two columns of a softmax over two classes for two labels.
        is_of_two = (scores := predict()).ndim == 2 and carriers.predicts_class_probabilities(self)
        return scores[:, 1].astype(np.int64) if is_of_two else scores

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
        *,
        row_data: Any = None,
    ) -> Any:
        """XGBoost's `predict_proba`. The loss's offset is added if its column is given as `row_data`."""
        given = {"validate_features": validate_features, "base_margin": base_margin, "iteration_range": iteration_range}
        if predicting.needs_margins(loss := self._loss_of_model(), row_data):
            return predicting.chances(loss, self.predict(X, output_margin=True, row_data=row_data, **given))
        return super().predict_proba(X, **given)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, row_data: Any = None) -> float:
        """Accuracy where the loss weighs all classes alike. Otherwise it follows the loss, and higher is better."""
        return scoring.score(self, self._loss_of_model(), super().score, X, y, sample_weight, row_data)


class XGBRanker(_XGBoostEstimator, xgboost.XGBRanker):  # type: ignore[misc]
    """`xgboost.XGBRanker` that takes fastobj losses as `objective` and metrics as `eval_metric`."""

    __module__ = "fastobj"
    _role = "Ranker"

    if not TYPE_CHECKING:

        def __init__(self, *, objective: Any = "rank:ndcg", **kwargs: Any) -> None:
            # XGBoost's refuses anything but the name of a ranking objective. `fit` says what is wrong with ours.
            is_ours = isinstance(objective, Loss | Metric | type) or settings.is_name_of_a_loss(objective)
            super().__init__(**kwargs, **({} if is_ours else {"objective": objective}))
            self.objective = objective

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (rules.nested_parameters(self, _NESTED) if deep else {})

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        row_data: Any = None,
        row_data_eval_set: Sequence[Any] | None = None,
        **options: Any,
    ) -> Self:
        """XGBoost's `fit`, in which a weight belongs to a query, and per-row data as in `XGBRegressor`."""
        if callable(self.objective) and not isinstance(self.objective, Loss | Metric | type):
            raise ValueError(f"XGBRanker takes a fastobj loss or a built-in objective, got {self.objective!r}")
        queries = {"group": group, "qid": qid, "eval_group": eval_group, "eval_qid": eval_qid}
        per_row = {"row_data": row_data, "row_data_eval_set": row_data_eval_set}
        return super().fit(
            X, y, sample_weight=sample_weight, base_margin=base_margin, eval_set=eval_set, **queries | per_row | options
        )

    def _as_callback(self, metric: Any) -> Any:
        """As in XGBoost, a function of `(y_true, y_pred)` is called on each query, even one of scikit-learn's."""
        is_plain = callable(metric) and not isinstance(metric, Metric | type)
        return internals.as_metric_of_queries(metric, self.n_jobs) if is_plain else metric

    def score(self, X: Any, y: Any) -> float:
        """The last `eval_metric`, or else the ranking metric of the objective. `X` is a data frame with `qid` in it.

        A fastobj metric is negated if lower is better.
        """
        metric = (settings.as_list(self.eval_metric) or [_default_metric(self.objective)])[-1]
        if isinstance(metric, Metric):
            return metric.scorer()(self, X, y, row_data=X)
        with overriding(self, {"eval_metric": metric}):
            return super().score(X, y)


def _default_metric(objective: Any) -> Metric | None:
    """The ranking metric of a loss. None for a built-in objective, whose model knows its own."""
    if not isinstance(objective, Loss):
        return None
    loss = objective if isinstance(objective, LambdaRank) else LambdaRank()
    is_map = describe(loss).parameters["metric"] == "map"
    return MAP(k=loss.k, by=loss.by) if is_map else NDCG(k=loss.k, exp_gain=loss.exp_gain, by=loss.by)
