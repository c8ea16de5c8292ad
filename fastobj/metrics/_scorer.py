"""A metric as scikit-learn's `scoring=` calls it."""

import inspect
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .. import _libraries
from .._data.arrays import numbers_of_classes
from .._model.description import describe
from .._model.levels import quantiles_of
from .._model.links import Task
from .._model.public_paths import stored


def _innermost(estimator: Any) -> Any:
    estimator = getattr(estimator, "best_estimator_", estimator)
    return _innermost(estimator[-1]) if hasattr(estimator, "steps") else estimator


def _inside(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The model and its features. A search or a pipeline hands on neither `output_margin` nor our methods."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if hasattr(estimator, "steps"):
        return _inside(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    return estimator, X


def margins_of(model: Any, X: Any, trained: Any, reader: Any = None) -> Any:
    """A model's margins as the loss `reader` understands them, or else the one that the model was `trained` with.

    If either's link is open, the model's may be another. Its predictions mean the same under both.
    """
    losses = [describe(loss) for loss in (reader, trained) if hasattr(loss, "with_offset")]
    if any(loss.has_open_link for loss in losses):
        return losses[0].link.invert(model.predict(X))
    # LightGBM would pass over XGBoost's keyword in silence, and give predictions.
    is_lightgbm = "raw_score" in inspect.signature(model.predict).parameters
    return model.predict(X, raw_score=True) if is_lightgbm else model.predict(X, output_margin=True)


def class_numbers(estimator: Any, y: Any) -> Any:
    """A classifier's labels as the columns of its probabilities, if it knows its classes by other names."""
    classes = getattr(estimator, "classes_", None)
    if not isinstance(classes, np.ndarray) or np.array_equal(classes, np.arange(len(classes))):
        return y
    return numbers_of_classes(classes, y)


def _forecasts(model: Any) -> bool:
    """Whether it was fitted with a distribution. Our regressors have the method either way."""
    return getattr(model, "_has_distribution", hasattr(model, "predict_distribution"))


def is_estimator(value: Any) -> bool:
    return type(value) is not np.ndarray and hasattr(type(value), "fit")


class AsScoring:
    """A loss or a metric that is itself given as `scoring=` works as its scorer does, but has no place for weights.

    scikit-learn would turn an error in the call into a score of NaN. It asks these two beforehand.
    """

    def _accept_sample_weight(self) -> NoReturn:
        scorer = f"{self}{'' if hasattr(self, 'scorer') else '.metric()'}.scorer()"
        raise TypeError(f"with weights or metadata routing, write scoring={scorer}")

    get_metadata_routing = _accept_sample_weight


@stored
@dataclass(frozen=True)
class Scorer:
    """Gives the metric what it gets in training: margins, a classifier's probabilities, or predictions."""

    metric: Any  # a `Metric`, whose module imports this one

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, row_data: Any = None) -> float:
        loss: Any = getattr(_innermost(estimator), "objective", None)
        is_ours = hasattr(loss, "with_offset")
        metric = self.metric._with_risk_direction(
            describe(loss).is_risk if is_ours else _libraries.xgboost.is_risk(loss)
        )
        if is_ours and describe(loss).link.task is Task.GRADES:
            # The model's own cuts, and not those that would fit these rows best.
            loss = getattr(_innermost(estimator), "_trained_loss", None) or loss
            metric = loss.metric(metric)._with_cuts(describe(loss).link.cuts)
        description = describe(metric)
        if is_ours and (describe(loss).is_risk or describe(loss).outputs.levels):
            metric._require_fit(describe(loss))
        of_quantiles = is_ours and description.takes_forecast and describe(loss).outputs.levels
        if of_quantiles or (is_ours and describe(loss).offset is not None):
            metric = loss.metric(metric)
        if metric.takes_margin:
            scores = margins_of(*_inside(estimator, X), loss, getattr(metric, "loss", None))
        elif (description.takes_forecast or description.levels) and _forecasts(_innermost(estimator)):
            model, X = _inside(estimator, X)
            scores = model.predict_distribution(X)
            scores = quantiles_of(scores, description.levels, len(y)) if description.levels else scores
        elif hasattr(estimator, "predict_proba"):
            scores = estimator.predict_proba(X)
            if np.size(y) == len(scores) and scores.shape[1] == 2 and not describe(self.metric).needs_classes:
                scores = scores[:, 1]
        else:
            scores = estimator.predict(X)
        value = float(np.ravel(metric(class_numbers(estimator, y), scores, sample_weight, row_data))[-1])
        if description.target is not None:
            return -abs(value - description.target)
        return value if self.metric.maximize else -value

    def _accept_sample_weight(self) -> bool:
        """Searches ask this before they pass the weights given to `fit`."""
        return True

    def get_metadata_routing(self) -> Any:
        """With metadata routing on, each fold's weights and per-row data reach the metric."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        for name in ("sample_weight", "row_data"):
            request.score.add_request(param=name, alias=True)
        return request
