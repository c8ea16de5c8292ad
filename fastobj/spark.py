"""Training on Spark, with `xgboost.spark`'s estimators."""

try:
    import pandas  # noqa: F401
    import pyarrow  # noqa: F401
    import sklearn  # noqa: F401
    import xgboost.spark
except ImportError as error:
    raise ImportError(f'fastobj.spark needs its extra: pip install "fastobj[spark]" ({error})') from error

from ._adapters.spark.estimators import SparkEstimator
from ._adapters.spark.models import OwnPredictions

__all__ = [
    "SparkXGBClassifier", "SparkXGBClassifierModel", "SparkXGBRanker", "SparkXGBRankerModel", "SparkXGBRegressor",
    "SparkXGBRegressorModel",
]  # fmt: skip


class SparkXGBRegressorModel(OwnPredictions, xgboost.spark.SparkXGBRegressorModel):
    """What `SparkXGBRegressor` fits with `Ordinal`. It predicts the expected grade."""

    _role = "Regressor"


class SparkXGBClassifierModel(OwnPredictions, xgboost.spark.SparkXGBClassifierModel):
    """What `SparkXGBClassifier` fits with `Ordinal`, or with a metric that has found a threshold or cuts."""

    _role = "Classifier"


class SparkXGBRankerModel(OwnPredictions, xgboost.spark.SparkXGBRankerModel):
    """What `SparkXGBRanker` fits with `Ordinal`. It predicts the expected grade."""

    _role = "Ranker"


class SparkXGBRegressor(SparkEstimator, xgboost.spark.SparkXGBRegressor):
    """XGBoost's, taking a fastobj loss as `objective` and metrics as `eval_metric`. Both cover all workers.

    Per-row data, offsets and groups are the data frame's columns of those names.
    """

    _role, _own_model = "Regressor", SparkXGBRegressorModel


class SparkXGBClassifier(SparkEstimator, xgboost.spark.SparkXGBClassifier):
    """The twin of `SparkXGBRegressor` for a loss with a logit link or a softmax, and for `Ordinal`."""

    _role, _own_model = "Classifier", SparkXGBClassifierModel


class SparkXGBRanker(SparkEstimator, xgboost.spark.SparkXGBRanker):
    """The twin of `SparkXGBRegressor` for the queries in `qid_col`. Each goes to one worker, and has one weight."""

    _role, _own_model = "Ranker", SparkXGBRankerModel
