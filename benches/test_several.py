"""Several outputs for one label: one call of each distribution and of custom losses, and training `Normal`."""

from functools import partial

import numpy as np
import pytest
import xgboost as xgb

import fastobj
from tests.helpers import distribution_references as references
from tests.helpers.catalogue import DISTRIBUTIONS, data_for, matrix
from tests.helpers.references import XGBOOST
from tests.helpers.textbook import cross_entropy, expected_cost

from .contenders import limits
from .test_call import BIGGEST, N_CLASSES, large, named
from .test_training import matrices, table


def problem(loss, cells):
    y, margin = references.data_for(loss, cells // len(loss.outputs))
    return y, margin, matrix(y)


@pytest.mark.parametrize("cells", BIGGEST)
@pytest.mark.parametrize("loss", DISTRIBUTIONS, ids=named)
def test_distribution(compare, loss, cells):
    y, margin, dtrain = problem(loss, cells)
    others = {"NumPy": partial(references.callback, loss, margin, dtrain), "limit": limits.of_objective(margin, y)}
    compare(partial(loss, margin, dtrain), others)


@pytest.mark.parametrize("cells", BIGGEST)
@pytest.mark.parametrize("name", references.CUSTOM_TWINS)
def test_custom_twin(compare, name, cells):
    loss = getattr(fastobj.distributions, name)()
    _, margin, dtrain = problem(loss, cells)
    compare(partial(references.CUSTOM_TWINS[name](), margin, dtrain), {"kernel": partial(loss, margin, dtrain)})


@pytest.mark.parametrize("cells", BIGGEST)
@pytest.mark.parametrize("function", [cross_entropy, expected_cost])
def test_custom_softmax(compare, function, cells):
    y, margin = data_for(fastobj.Softmax(), cells // N_CLASSES, n_classes=N_CLASSES)
    parameters = {"costs": np.random.default_rng(0).random((N_CLASSES, N_CLASSES))} if function is expected_cost else {}
    dtrain, custom = matrix(y), fastobj.custom_loss(link="softmax")(function)(**parameters)
    compare(partial(custom, margin, dtrain), {"kernel": partial(fastobj.Softmax(), margin, dtrain)})


@pytest.mark.parametrize("given", ["margins", "frozen"])
@pytest.mark.parametrize("metric", [fastobj.metrics.CRPS(), fastobj.metrics.Coverage()], ids=named)
@pytest.mark.parametrize(
    "name", ["Normal", *map(large, ["LogNormal", "ZeroInflatedLogNormal", "Gamma", "StudentT", "Beta"])]
)
@pytest.mark.parametrize("n_rows", [10_000, large(1_000_000)])
def test_forecast_metric(compare, n_rows, name, metric, given):
    """Beside the log-likelihood, on one thread. `error` is the relative distance from SciPy's result."""
    loss, metric = getattr(fastobj.distributions, name)(n_threads=1), metric.replace(n_threads=1)
    y, margin, dtrain = problem(loss, n_rows * len(loss.outputs))
    forecast = loss.distribution(margin)
    subject = partial(loss.metric(metric), margin, dtrain) if given == "margins" else partial(metric, forecast, dtrain)
    found = compare(subject, {"likelihood": partial(loss.metric(), margin, dtrain)}, rounds=7)
    found["error"] = abs(subject()[1] / metric(y, references.left_to_scipy(forecast)) - 1)


@pytest.mark.parametrize("name", ["Normal", large("Gamma")])
def test_one_rows_interval(compare, name):
    """From an estimator of 100 rounds, beside its own `predict`."""
    X, y = table(2000)
    loss = getattr(fastobj.distributions, name)(fit_spread=False)
    model = fastobj.XGBRegressor(objective=loss).fit(X, np.exp(y / 3))
    compare(lambda: model.predict_distribution(X[:1]).interval(0.9), {"predict": partial(model.predict, X[:1])}, 101)


@pytest.mark.skipif(XGBOOST < (3, 5), reason="reg:normal is new in XGBoost 3.5")
@pytest.mark.parametrize("evaluation", ["stopping", large("alone")])
@pytest.mark.parametrize("size", [20_000, large(1_000_000)])
def test_normal(compare, size, evaluation):
    """The whole of 20 rounds, with the start. `stopping` scores a fifth as many rows, and fits the shift on them."""
    (X, y), (dtrain, dvalid), stops = table(size), matrices(size), evaluation == "stopping"
    y = y * np.exp(X[:, 4] / 4)
    dtrain.set_label(y)
    dvalid.set_label(y[: dvalid.num_row()])
    options = {"evals": [(dvalid, "valid")], "early_stopping_rounds": 20, "verbose_eval": False} if stops else {}
    subject = partial(fastobj.train, {}, dtrain, 20, obj=fastobj.distributions.Normal(fit_spread=stops), **options)
    built_in = partial(xgb.train, {"objective": "reg:normal"}, dtrain, 20, **options)
    ours, theirs = ("".join(train().get_dump()).count("leaf") for train in (subject, built_in))
    assert ours == pytest.approx(theirs, rel=0.1)
    compare(subject, {"built-in": built_in}, rounds=7, slow_rounds=7, warm=False)
