"""The loss to train with for each metric, for one that was given as the objective."""

from .._model.description import describe
from .._model.immutable import public_name
from ..metrics._base import Metric
from ..metrics._margins import MarginMetric

_METRICS_OF = {
    "SquaredError": ("MSE", "RMSE", "SSE", "R2", "Pearson", "Spearman"),
    "AbsoluteError": ("MAE", "WAPE"),
    "AbsolutePercentageError": ("MAPE", "SMAPE"),
    "SquaredPercentageError": ("RMSPE",),
    "SquaredLogError": ("RMSLE",),
    "Quantile": ("Pinball",),
    "Poisson": ("PoissonDeviance",),
    "Gamma": ("GammaDeviance",),
    "Tweedie": ("TweedieDeviance", "Gini", "Capture"),
    "Logistic": ("LogLoss", "Brier", "Accuracy", "F1", "MCC", "AUC", "AveragePrecision", "KS"),
    "Softmax": ("MultiLogLoss",),
    "Ordinal": ("QuadraticKappa",),
    "LambdaRank": ("NDCG", "MAP", "MRR"),
    "Cox": ("Concordance",),
    "distributions.Normal": ("CRPS", "Coverage"),
}
_LOSS_OF = {f"metrics.{metric}": loss for loss, metrics in _METRICS_OF.items() for metric in metrics}
# These mean the same in a metric and in its loss.
_SHARED = ("alpha", "power")


def advice_for(metric: Metric) -> str:
    if isinstance(metric, MarginMetric):
        return f"Train with its loss, {metric.loss}"
    if (loss := _LOSS_OF.get(public_name(metric))) is None:
        return "Write its formula with fastobj.custom_loss, or train with the nearest loss, and give this as the metric"
    parameters = describe(metric).parameters
    arguments = ", ".join(f"{name}={parameters[name]!r}" for name in _SHARED if name in parameters)
    deciding = [f' with {name}="best"' for name in ("threshold", "cuts") if name in parameters]
    return f"Train with fastobj.{loss}({arguments}), and give this as the metric{''.join(deciding)}"
