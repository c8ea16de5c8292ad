"""What users have stored must open in every later release. Add files to `stored/`; never rewrite one."""

import pickle
from pathlib import Path

import pytest

import fastobj

from .catalogue import LOSSES, METRICS, VARIANTS
from .references import XGBOOST


def stored(name):
    return pickle.loads((Path(__file__).parent / "stored" / name).read_bytes())


def test_losses_and_metrics():
    values = stored("catalogue-0.1.pickle")
    assert len(values) == 60 and set(values) <= {*LOSSES, *VARIANTS, *METRICS}


def test_custom_formulas():
    loss, metric = stored("custom-0.1.pickle")
    assert repr(metric) == "overshoot(penalty=3.0).metric(within(share=0.1))" and metric.maximize
    assert loss.replace(penalty=4).value([0, 0], [1, -2], row_data={"cost": [10, 1]}) == pytest.approx(22)
    assert metric([1, 1], [0.05, 1]) == 0.5


def test_estimator():
    model = stored("estimator-0.1.pickle")
    assert type(model) is fastobj.XGBRegressor and model.objective == fastobj.Tweedie(power=1.2)
    assert model.eval_metric == fastobj.metrics.MAE()
    if XGBOOST == (2, 1):  # XGBoost's own part of the pickle suits only the version that wrote it
        assert model.fit([[0], [1]], [4, 4]).predict([[0]]) == pytest.approx(4)
