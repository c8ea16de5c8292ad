"""Training on Spark, with `xgboost.spark`'s estimators."""

try:
    import pandas  # noqa: F401
    import pyarrow  # noqa: F401
    import sklearn  # noqa: F401
    import xgboost.spark
except ImportError as error:
    raise ImportError(f'fastobj.spark needs its extra: pip install "fastobj[spark]" ({error})') from error

from ._adapters.spark.estimators import SparkEstimator

__all__ = ["SparkXGBClassifier", "SparkXGBRanker", "SparkXGBRegressor"]


class SparkXGBRegressor(SparkEstimator, xgboost.spark.SparkXGBRegressor):
    """XGBoost's, taking a fastobj loss as `objective` and metrics as `eval_metric`. Both cover all workers.

    Per-row data, offsets and groups are the data frame's columns of those names.
    """

    _role = "Regressor"


class SparkXGBClassifier(SparkEstimator, xgboost.spark.SparkXGBClassifier):
    """The twin of `SparkXGBRegressor` for a loss with a logit link or a softmax."""

    _role = "Classifier"


class SparkXGBRanker(SparkEstimator, xgboost.spark.SparkXGBRanker):
    """The twin of `SparkXGBRegressor` for the queries in `qid_col`. Each goes to one worker, and has one weight."""

    _role = "Ranker"
