"""`custom_loss(outputs=...)`, and `prediction` in place of `margin`."""

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastobj
from fastobj import distributions
from tests.helpers import distribution_references as references
from tests.helpers import problems, tables
from tests.helpers.catalogue import data_for, weights_for
from tests.helpers.problems import at_best, needs_starts, stopped

pytestmark = pytest.mark.any_xgboost
located = fastobj.custom_loss(outputs={"centre": "identity", "width": "log"})


@located
def laplace(y, centre, width):
    return np.log(2 * width) + np.abs(y - centre) / width


@pytest.mark.parametrize("name", references.CUSTOM_TWINS)
def test_a_textbook_likelihood_is_the_catalogues(name):
    loss, twin = references.CUSTOM_TWINS[name](), getattr(distributions, name)()
    y, margin = references.data_for(twin, 2000)
    assert loss.outputs == twin.outputs
    assert loss.value(y, margin) == pytest.approx(twin.value(y, margin), abs=1e-6)
    assert_array_equal(loss.predict(margin), twin.predict(margin))
    assert_allclose(loss.intercept(y), twin.intercept(y), atol=2e-3)
    assert_allclose(loss.grad_hess(y, margin)[0], twin.grad_hess(y, margin)[0], rtol=1e-4, atol=1e-4)
    alike = slice(name == "StudentT", None)  # the catalogue's t needs no floor for its centre
    assert_allclose(*(np.array(one(y, margin))[..., alike] for one in (loss, twin)), rtol=1e-4, atol=1e-4)


def test_a_location_has_a_floor_and_only_the_spread_is_slow():
    (y, margin), weight = references.data_for(distributions.Normal()), weights_for(500)
    gaps, width = np.abs(y - margin[:, 0]), np.exp(margin[:, 1])
    grad, hess = laplace().grad_hess(y, margin, weight)
    floor = 0.3 * np.average(np.sqrt(gaps), weights=weight) ** 2
    assert_allclose(hess[:, 0], weight / width / np.maximum(gaps, floor), rtol=1e-5)
    assert_allclose(hess[:, 1], weight * np.maximum(gaps / width, np.abs(1 - gaps / width)), rtol=1e-5)
    factors = weight.sum() / hess.sum(axis=0)
    assert_allclose(laplace()(y, margin, weight), [grad * factors * [1, 0.25], hess * factors], rtol=1e-4)
    even = fastobj.custom_loss(outputs={"centre": "identity", "width": "log"}, spread=None)(laplace.__wrapped__)()
    assert_allclose(even(y, margin, weight)[0], grad * factors, rtol=1e-4)


@pytest.mark.parametrize("size", [1e-4, 1, 1e8])
def test_the_start_is_found_at_any_size(size):
    y = size * np.random.default_rng(0).lognormal(3, 1, 4001)
    centre, log_width = laplace().intercept(y)
    assert_allclose([centre, np.exp(log_width)], [np.median(y), np.abs(y - np.median(y)).mean()], rtol=0.01)
    of_logs = located(lambda y, centre, width: np.log(width) + ((np.log(y) - centre) / width) ** 2 / 2)()
    assert_allclose(of_logs.intercept(y), [np.log(y).mean(), np.log(np.log(y).std())], atol=1e-4)

    @fastobj.custom_loss(outputs={"shape": "log", "rate": "log"})
    def gamma(y, shape, rate):
        return special.gammaln(shape) - shape * np.log(rate) - (shape - 1) * np.log(y) + rate * y

    log_mean, log_dispersion = distributions.Gamma().intercept(y)
    assert_allclose(gamma().intercept(y), [-log_dispersion, -log_dispersion - log_mean], atol=5e-3)


@pytest.mark.slow
@needs_starts
def test_on_a_real_table_it_trains_as_the_catalogue_does_and_laplace_withstands_outliers():
    X, y = tables.sample("air_time", 9000)
    y, spoilt = 1e4 * y, np.where(np.arange(9000) % 100 == 0, 1e12, 1e4 * y)

    def margins(loss, labels):
        sets = xgb.DMatrix(X[:5000], labels[:5000]), xgb.DMatrix(X[5000:7000], labels[5000:7000])
        return at_best(stopped(loss, *sets), X[7000:])

    own, twin = (loss.value(y[7000:], margins(loss, y)) for loss in (references.normal(), distributions.Normal()))
    assert own == pytest.approx(twin, abs=0.02)
    centre, width = laplace().predict(clean := margins(laplace(), y)).T
    errors = np.abs(y[7000:] - centre)
    assert 0.87 < np.mean(errors < width * np.log(10)) < 0.95
    assert laplace().value(y[7000:], clean) < np.log(2 * errors.mean()) + 1 - 0.03  # the best constant width
    assert np.median(np.abs(y[7000:] - margins(references.student(), spoilt)[:, 0])) < 1.2 * np.median(errors)


@needs_starts
def test_the_regressor_and_metrics_get_the_first_output_and_any_output_can_be_the_spread(tmp_path):
    @fastobj.custom_loss(outputs={"median": "log", "skew": "identity", "sigma": "log"}, spread="sigma")
    def skewed(y, sigma, median, skew):
        z = (np.log(y) - np.log(median)) / sigma
        return np.log(sigma) + z * z / 2 - special.log_ndtr(skew * z) + skew * skew

    X, y = problems.X, problems.labels("positive")
    model = fastobj.XGBRegressor(objective=skewed(), eval_metric=fastobj.metrics.MAE(), early_stopping_rounds=5)
    margins = model.fit(X[:1500], y[:1500], eval_set=[(X[1500:], y[1500:])], verbose=False).predict(
        X, output_margin=True
    )
    model.save_model(tmp_path / "model.json")
    (loaded := fastobj.XGBRegressor()).load_model(tmp_path / "model.json")
    assert_allclose([model.predict(X), loaded.predict(X)], [np.exp(margins[:, 0])] * 2, rtol=1e-6)
    assert model.best_score == pytest.approx(np.abs(model.predict(X) - y)[1500:].mean(), rel=1e-5)
    assert np.abs(skewed().grad_hess(y[1500:], margins[1500:])[0][:, 2].mean()) < 1e-3
    with pytest.raises(ValueError, match="fastobj.distributions"):
        model.predict_distribution(X)


def test_columns_parameters_and_a_long_formula():
    @located
    def series(y, centre, width, gain, *, terms=200, power=2.0):
        r = gain * (y - centre) / width
        return np.log(width) + sum(np.where(gain > 0, np.tanh(r / k), 0) ** power for k in range(1, int(terms) + 1))

    y, margin = references.data_for(distributions.Normal(), 1000)
    gain, steps = np.linspace(0.1, 1, 1000), 1e-5 * np.eye(2)

    def exactly(margin):
        return series.__wrapped__(y, margin[:, 0], np.exp(margin[:, 1]), gain)

    expected = np.array([exactly(margin + step) - exactly(margin - step) for step in steps]).T / 2e-5
    assert_allclose(series().grad_hess(y, margin, row_data={"gain": gain})[0], expected, rtol=1e-3, atol=1e-4)
    assert series().value(y, margin, row_data={"gain": gain}) == pytest.approx(exactly(margin).mean(), rel=1e-5)
    assert_allclose(series()(y, margin, row_data={"gain": gain})[1].mean(axis=0), 1, rtol=1e-4)
    gain[:3] = np.nan
    with pytest.raises(ValueError, match="'gain' is NaN in 3 row"):
        series(terms=1).value(y, margin, row_data={"gain": gain})


def test_its_options_are_kept():
    loss = laplace(fit_spread=False).with_offset("shift")
    assert repr(loss) == "laplace(fit_spread=False).with_offset('shift')"
    assert loss != loss.replace(fit_spread=True)
    assert loss.replace(fit_spread=True).with_offset(None) == laplace()
    given = fastobj.custom_loss(outputs={"centre": "identity", "width": "log"}, intercept=[3, -1])(laplace.__wrapped__)
    assert_array_equal(given().intercept([1, 2]), [3, -1])
    assert fastobj.check(references.normal(), problems.dmatrix("real"), references.normal).ok


@pytest.mark.parametrize(
    "options, message",
    [
        ({"outputs": ["centre", "width"]}, "must map 2 to 16 names"),
        ({"outputs": {"centre": "identity"}}, "must map 2 to 16 names"),
        ({"outputs": {"centre": "identity", "width": "softmax"}}, "link of 'width'"),
        ({"outputs": {"centre": "identity", "scale": "log"}}, "named `y` and `centre`, `scale`"),
        ({"link": "log"}, "Leave link= out"),
        ({"spread": "scale"}, "spread must be one of"),
        ({"outputs": None, "spread": "width"}, "there are none"),
        ({"hessian": "secant"}, "hessian must be"),
        ({"intercept": [1, 2, 3]}, "one margin, or 2"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        decorator = fastobj.custom_loss(**{"outputs": {"centre": "identity", "width": "log"}} | options)
        decorator(laplace.__wrapped__)().intercept([1, 2])


def test_an_output_that_changes_nothing_is_refused():
    with pytest.raises(ValueError, match="not with `width`"):
        located(lambda y, centre, width: (y - centre) ** 2)()


@pytest.mark.parametrize(
    "twin, link, function",
    [
        (fastobj.SquaredError(), "identity", lambda y, prediction: (prediction - y) ** 2 / 2),
        (fastobj.Poisson(), "log", lambda prediction, y: prediction - special.xlogy(y, prediction)),
        (fastobj.Logistic(), "logit", lambda y, prediction: -y * np.log(prediction) - (1 - y) * np.log(1 - prediction)),
    ],
)
def test_a_prediction_is_the_value_after_the_link(twin, link, function):
    (y, margin), definition = data_for(twin), fastobj.custom_loss(link=link)(function)
    assert_allclose(definition().grad_hess(y, 10 * margin)[0], twin.grad_hess(y, 10 * margin)[0], rtol=1e-5, atol=1e-6)
    assert fastobj.check(definition(), xgb.DMatrix(y[:, None] + margin[:, None], y), definition).ok


def test_beside_a_margin_a_prediction_is_still_a_column():
    loss = fastobj.custom_loss(link="log")(lambda y, margin, prediction: prediction * (margin - y) ** 2)()
    assert loss.value([1], [3], row_data={"prediction": [5]}) == 20
