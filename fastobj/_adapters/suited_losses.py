"""The loss to train with for each metric, for one that was given as the objective."""

from typing import Any

from .._model.description import describe
from .._model.immutable import public_name
from ..metrics._base import Metric
from ..metrics._function import name_of
from ..metrics._margins import MarginMetric

# Ours, and then scikit-learn's.
_METRICS_OF = {
    "SquaredError": "MSE RMSE SSE R2 Pearson Spearman mean_squared_error root_mean_squared_error r2_score",
    "AbsoluteError": "MAE WAPE mean_absolute_error median_absolute_error",
    "AbsolutePercentageError": "MAPE SMAPE mean_absolute_percentage_error",
    "SquaredPercentageError": "RMSPE",
    "SquaredLogError": "RMSLE mean_squared_log_error root_mean_squared_log_error",
    "Quantile": "Pinball mean_pinball_loss",
    "Poisson": "PoissonDeviance mean_poisson_deviance",
    "Gamma": "GammaDeviance mean_gamma_deviance",
    "Tweedie": "TweedieDeviance Gini Capture mean_tweedie_deviance",
    "Logistic": "LogLoss Brier Accuracy F1 MCC AUC AveragePrecision KS "
    "log_loss brier_score_loss accuracy_score f1_score matthews_corrcoef roc_auc_score average_precision_score",
    "Softmax": "MultiLogLoss",
    "Ordinal": "QuadraticKappa cohen_kappa_score",
    "LambdaRank": "NDCG MAP MRR ndcg_score",
    "Cox": "Concordance",
    "distributions.Normal": "CRPS Coverage",
}
_LOSS_OF = {metric: loss for loss, metrics in _METRICS_OF.items() for metric in metrics.split()}
# These mean the same in a metric and in its loss.
_SHARED = ("alpha", "power")


def advice_for(metric: Any) -> str:
    """For one of our metrics, or a function of scikit-learn's or a partial of one."""
    if isinstance(metric, MarginMetric):
        return f"Train with its loss, {metric.loss}"
    if isinstance(metric, Metric):
        name, parameters = public_name(metric).removeprefix("metrics."), describe(metric).parameters
    else:
        name, parameters = name_of(metric), getattr(metric, "keywords", {})
    if (loss := _LOSS_OF.get(name)) is None:
        return "Write its formula with fastobj.custom_loss, or train with the nearest loss, and give this as the metric"
    arguments = ", ".join(f"{name}={parameters[name]!r}" for name in _SHARED if name in parameters)
    deciding = [f' with {name}="best"' for name in ("threshold", "cuts") if name in parameters]
    return f"Train with fastobj.{loss}({arguments}), and give this as the metric{''.join(deciding)}"
