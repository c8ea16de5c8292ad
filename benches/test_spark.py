"""Whole jobs on Spark, with two workers."""

import numpy as np
import pandas as pd
import pytest

import fastobj
from tests.helpers import spark_session

from .test_call import large
from .test_training import table

pytestmark = pytest.mark.spark


@pytest.fixture
def spark(request):
    """`new` workers are processes that live for one task, and so import and compile in every job."""
    session = spark_session.start({"spark.python.worker.reuse": str(request.param == "reused").lower()})
    yield session
    session.stop()


@pytest.mark.parametrize("size", [20_000, large(1_000_000)])
@pytest.mark.parametrize("spark", ["reused", large("new")], indirect=True)
def test_spark(compare, spark, size, tmp_path):
    """`fit` with the default 100 rounds, from a cached data frame. Each scores its log loss on the training rows."""
    import xgboost.spark

    X, y = table(size)
    rows = pd.DataFrame(X).add_prefix("f").assign(label=(y > np.median(y)).astype(int))
    rows.to_parquet(tmp_path / "rows.parquet")
    data = spark.read.parquet(str(tmp_path / "rows.parquet")).repartition(2).cache()
    options = {"features_col": list(rows.columns[:-1]), "num_workers": 2, "verbose": False}
    ours = fastobj.spark.SparkXGBClassifier(objective=fastobj.Logistic(), **options)
    built_in = xgboost.spark.SparkXGBClassifier(**options)
    (our_loss,), (their_loss,) = (
        one.fit(data).training_summary.train_objective_history.values() for one in (ours, built_in)
    )
    assert our_loss[-1] == pytest.approx(their_loss[-1], rel=0.02)
    compare(lambda: ours.fit(data), {"built-in": lambda: built_in.fit(data)}, rounds=5, slow_rounds=5, warm=False)
