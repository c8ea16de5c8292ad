"""What every distribution must compute, and its metrics. A new class needs only its entries in the references."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import fastobj
from fastobj import distributions
from fastobj._model.description import describe
from fastobj.metrics import CRPS, MAE, Coverage
from tests.helpers import distribution_references as references
from tests.helpers.catalogue import DISTRIBUTIONS, matrix, weights_for
from tests.helpers.distribution_references import data_for, is_continuous, name_of, per_row

pytestmark = pytest.mark.any_xgboost
every = pytest.mark.parametrize("loss", DISTRIBUTIONS, ids=name_of)


def log_likelihood(forecast, y):
    return forecast.logpmf(y) if hasattr(forecast, "pmf") else forecast.logpdf(y)


@every
def test_value_is_scipys_negative_log_likelihood(loss):
    y, margin = data_for(loss)
    for weight in (None, weights_for(len(y))):
        expected = np.average(per_row(loss, y, margin), weights=weight)
        assert loss.value(y, margin, weight) == pytest.approx(expected, abs=1e-6)
        assert loss.metric()(margin, matrix(y, weight)) == (name_of(loss), loss.value(y, margin, weight))
    assert_allclose(-log_likelihood(loss.distribution(margin), y.astype(float)), per_row(loss, y, margin), atol=1e-9)


@every
def test_gradients_are_its_derivatives_and_hessians_the_intended_ones(loss):
    y, margin = data_for(loss)
    (grad, hess), steps = loss.grad_hess(y, margin), 1e-4 * np.eye(len(loss.outputs))
    above, below = (np.array([per_row(loss, y, margin + step) for step in side]).T for side in (steps, -steps))
    assert_allclose(grad, (above - below) / 2e-4, rtol=1e-5, atol=1e-5)
    assert_allclose(hess, references.grad_hess(loss, y.astype(float), margin.astype(float))[1], rtol=1e-4, atol=1e-5)
    curvature = np.abs(above + below - 2 * per_row(loss, y, margin)[:, None]) / 1e-8
    assert_allclose(hess[:, 1:], np.maximum(curvature, np.abs(grad))[:, 1:], rtol=1e-4, atol=1e-4)


@every
@pytest.mark.parametrize("first, second, third", [(9, -9, 9), (9, 1.5, -4), (-5, -4, 0), (1, -12, 12)])
def test_nothing_cancels_at_large_counts_and_shapes(loss, first, second, third):
    """Here a difference of two float32 ln Γ would be wrong by about 0.01 to 1."""
    first = first / 4 if name_of(loss) == "Beta" else first
    second = max(second, -6) if name_of(loss).endswith(("Normal", "StudentT")) else second  # as the label can tell
    margin = np.tile(np.float32([first, second, third][: len(loss.outputs)]), (4000, 1))
    y = references.draw(loss, margin)
    y, margin = y[describe(loss).labels.holds(y)], margin[describe(loss).labels.holds(y)]
    assert loss.value(y, margin) == pytest.approx(per_row(loss, y, margin).mean(), abs=1e-4)
    expected = references.grad_hess(loss, y.astype(float), margin.astype(float))[0]
    assert (np.abs(loss.grad_hess(y, margin)[0] - expected).mean(axis=0) <= 2e-3 * np.abs(expected).mean(axis=0)).all()


@every
def test_training_brings_each_mean_hessian_to_one_and_slows_the_spread(loss):
    (y, margin), counts = data_for(loss), np.random.default_rng(0).integers(0, 4, 500)
    assert_allclose(loss(margin, matrix(y)), references.callback(loss, margin.astype(float), matrix(y)), 1e-4, 1e-4)
    rows = np.repeat(np.arange(500), counts)
    for once, repeated in zip(loss(y, margin, counts), loss(y[rows], margin[rows]), strict=True):
        assert_allclose(once[rows], repeated * counts[rows, None], rtol=1e-5)


@every
@pytest.mark.parametrize("size", [1, 1e6])
def test_intercept_is_the_joint_minimum(loss, size):
    y, weight = data_for(loss, 40_000)[0], weights_for(40_000)
    y = y * (1 if name_of(loss) == "Beta" else size if is_continuous(loss) else size**0.5)
    start = loss.intercept(y, weight)
    units = np.where([part.is_identity for part in describe(loss).link.parts], size, 1)

    def mean_loss(constant):
        return np.average(per_row(loss, y, constant[None]), weights=weight)

    directions = units * np.random.default_rng(0).normal(size=(4, len(start)))
    assert mean_loss(start) <= min(mean_loss(start + k * d) for d in directions for k in (1e-2, -1e-2, 0.3)) + 1e-6


def test_the_normals_start_is_the_mean_and_its_offset_goes_to_the_first_output():
    random = np.random.default_rng(0)
    y, offset = random.normal(5e6, 1e3, 3000).astype("float32"), random.normal(0, 1e3, 3000).astype("float32")
    loss, row_data, gaps = distributions.Normal().with_offset("o"), {"o": offset}, y.astype(float) - offset
    start = loss.intercept(y, row_data=row_data)
    assert (np.abs(start - [gaps.mean(), np.log(gaps.std())]) < [1, 1e-4]).all()
    margin = np.tile(start, (3000, 1))
    assert loss.value(y, margin, row_data=row_data) == pytest.approx(
        -stats.norm.logpdf(gaps, *stats.norm.fit(gaps)).mean()
    )
    assert_allclose(loss.distribution(margin, row_data=row_data).mean(), start[0] + offset, rtol=1e-6)
    assert loss.metric(MAE())(y, margin, row_data=row_data) == pytest.approx(np.abs(gaps - start[0]).mean(), rel=1e-3)


def test_an_output_with_no_finite_optimum_starts_within_reach():
    random = np.random.default_rng(0)
    assert 3 < distributions.StudentT().intercept(random.random(5000))[2] < 7
    assert (distributions.ZeroInflatedNegativeBinomial().intercept(1 + random.binomial(6, 0.5, 5000))[1:] > -9).all()


@every
def test_results_are_finite_at_extremes(loss):
    labels = [y for y in (-1e6, 0, 1e-6, 0.5, 1 - 1e-6, 1, 1e6) if describe(loss).labels.holds(y)]
    y, *margins = np.meshgrid(labels, *[[-1e9, -100, -20, 0, 20, 100, 1e9]] * len(loss.outputs))
    y, margin = y.ravel(), np.column_stack([column.ravel() for column in margins])
    for grad, hess in (loss.grad_hess(y, margin), loss(y, margin)):
        assert np.isfinite(grad).all() and np.isfinite(hess).all() and (hess >= 0).all()
    assert np.isfinite(loss.value(y, margin))
    for label in labels:
        start = np.tile(loss.intercept(np.full(50, label)), (50, 1))
        assert np.isfinite(loss(np.full(50, label), start)).all() and np.isfinite(loss.distribution(start).mean()).all()


@every
def test_threads_change_no_bit(loss, always_parallel, launches):
    y, margin = data_for(loss, 40_001)
    dtrain, serial, parallel = matrix(y), loss.replace(n_threads=1), loss.replace(n_threads=2)
    assert_array_equal(serial(margin, dtrain), parallel(margin, dtrain))
    assert launches[-1] == ("team", 2)


@every
def test_data_as_users_hold_it(loss):
    y, margin = data_for(loss, 100)
    assert_array_equal(loss.grad_hess(y[:, None].astype(float), np.asfortranarray(margin)), loss.grad_hess(y, margin))
    assert_allclose(loss.grad_hess(y[:1], margin[:1]), np.array(loss.grad_hess(y, margin))[:, :1], rtol=1e-4, atol=1e-6)
    assert loss.grad_hess(y[:0], margin[:0])[0].shape == margin[:0].shape and np.isnan(loss.value(y[:0], margin[:0]))
    links = {"mean": {"Normal": np.positive, "StudentT": np.positive, "Beta": special.expit}.get(name_of(loss), np.exp)}
    links["zero_probability"] = special.expit
    expected = [links.get(name, np.exp)(column) for name, column in zip(loss.outputs, margin.T, strict=True)]
    assert_allclose(loss.predict(margin).T, expected, rtol=1e-6)
    assert loss.distribution(margin[3]).mean() == loss.distribution(margin).mean()[3]


@every
def test_bad_input_is_named(loss):
    (y, margin), name, at = data_for(loss, 5000), name_of(loss), np.arange(5000) == 3001
    for bad in (value for value in (np.nan, -1, 0, 1, 2.5) if not describe(loss).labels.holds(value)):
        spoilt = np.where(at, bad, y)
        for function, *arguments in [
            (loss.grad_hess, spoilt, margin),
            (loss.value, spoilt, margin),
            (loss.intercept, spoilt),
        ]:
            with pytest.raises(ValueError, match=rf"{name}.*label {float(bad)} in row 3001"):
                function(*arguments)
    spoilt = margin.copy()
    spoilt[2600, -1] = np.inf
    for function in (loss.grad_hess, loss.value, lambda y, margin: loss.distribution(margin)):
        with pytest.raises(ValueError, match=rf"{name}.*inf.* in row 2600"):
            function(y, spoilt)
        with pytest.raises(ValueError, match=rf"{name}.*shapes disagree.*{loss.outputs[1]}"):
            function(y, margin[:, :1])
    with pytest.raises(ValueError, match=rf"{name}.*weight -1.0 in row 3001"):
        loss.grad_hess(y, margin, np.where(at, -1, 1))
    with pytest.raises(ValueError, match=f"{name}.*every weight is zero"):
        loss.intercept(y, 0 * y)


def test_limits_and_options_are_checked():
    with pytest.raises(ValueError, match="Normal.*Rescale"):
        distributions.Normal().intercept([-1e17, 1e17])
    with pytest.raises(ValueError, match="fit_spread must be True or False"):
        distributions.Normal(fit_spread="no")


@pytest.mark.parametrize("loss", [loss for loss in DISTRIBUTIONS if "Inflated" in name_of(loss)], ids=name_of)
def test_a_zero_inflated_forecast_agrees_with_its_draws(loss):
    forecast = loss.distribution(data_for(loss, 3)[1])
    draws, levels = forecast.rvs((200_000, 3), random_state=0), np.array([[0.02], [0.6], [0.95]])
    assert_array_equal(forecast.rvs(random_state=1), forecast.rvs(random_state=np.random.RandomState(1)))
    assert_allclose([forecast.mean(), forecast.std()], [draws.mean(axis=0), draws.std(axis=0)], rtol=0.02)
    assert_allclose(forecast.stats("sk"), [stats.skew(draws), stats.kurtosis(draws)], rtol=0.3, atol=0.05)
    for x in (-1, 0, 2.5):
        assert_allclose([forecast.cdf(x), np.exp(forecast.logcdf(x))], [(draws <= x).mean(axis=0)] * 2, atol=0.005)
        assert_allclose([forecast.sf(x), np.exp(forecast.logsf(x))], [1 - forecast.cdf(x)] * 2)
    for level, quantiles in zip(levels, forecast.ppf(levels), strict=True):
        assert ((draws < quantiles).mean(axis=0) < level + 0.005).all()
        assert ((draws <= quantiles).mean(axis=0) > level - 0.005).all()
    assert_allclose(forecast.isf(1 - levels), forecast.ppf(levels))
    assert_allclose([*forecast.interval(0.9), forecast.median()], forecast.ppf([[0.05], [0.95], [0.5]]))
    assert np.isnan(forecast.ppf([[-0.1], [1.1]])).all()


def test_a_dispersion_near_zero_is_a_poisson():
    forecast = distributions.NegativeBinomial().distribution([[1, -60], [-9, -60]])
    assert_allclose(forecast.pmf(1), stats.poisson(np.exp([1, -9])).pmf(1), rtol=1e-5)


def crps_by_definition(forecast, y):
    if hasattr(forecast, "pmf"):
        k = np.arange(-1, max(y, forecast.ppf(1 - 1e-10)) + 1)
        return np.sum((forecast.cdf(k) - (k >= y)) ** 2)
    x = np.union1d(forecast.ppf(special.expit(np.linspace(-22, 22, 8000))), [0, y])
    middles = (x[1:] + x[:-1]) / 2
    return np.sum((forecast.cdf(middles) - (middles >= y)) ** 2 * np.diff(x))


@every
def test_crps_and_coverage_meet_their_definitions(loss):
    (y, margin), weight = data_for(loss), weights_for(500)
    expected = [crps_by_definition(loss.distribution(row), label) for label, row in zip(y[:4], margin[:4], strict=True)]
    assert loss.metric(CRPS())(y[:4], margin[:4], weight[:4]) == pytest.approx(
        np.average(expected, weights=weight[:4]), rel=1e-4
    )
    forecast = loss.distribution(margin)
    low, high = forecast.interval(0.6)
    inside = np.average((low <= y) & (y <= high), weights=weight.astype(float))
    logged = loss.metric(Coverage(level=0.6), CRPS(), MAE())(margin, matrix(y, weight))
    assert [name for name, _ in logged] == ["Coverage@0.6", "CRPS", "MAE"]
    assert_allclose(
        [value for _, value in logged],
        [inside, CRPS()(y, forecast, weight), MAE()(y, forecast.mean(), weight)],
        rtol=1e-6,
    )


@pytest.mark.parametrize("margin", [(6, -15), (5, 2), (-6, 3), (0, -3)])
def test_crps_of_counts_holds_far_from_the_usual(margin):
    forecast = distributions.NegativeBinomial().distribution(margin)
    y = forecast.median()
    assert CRPS()([y], forecast) == pytest.approx(crps_by_definition(forecast, y), rel=1e-4, abs=1e-8)


def test_metrics_take_scipys_distributions_and_refuse_what_is_none():
    frozen = stats.gamma(2, 1, 3)
    expected = (
        integrate.quad(lambda x: frozen.cdf(x) ** 2, 1, 5)[0] + integrate.quad(lambda x: frozen.sf(x) ** 2, 5, 200)[0]
    )
    assert CRPS()([5], frozen) == pytest.approx(expected)
    assert Coverage()([0, 1, 9], stats.laplace()) == pytest.approx(2 / 3)
    for call, message in [
        (lambda: CRPS()([1], stats.Normal()), "CRPS.*one of SciPy's frozen distributions"),
        (lambda: CRPS()([1, 2], [1, 2]), "CRPS.*scores a distribution"),
        (lambda: CRPS()([1, 2], stats.norm([1, 2, 3])), "shapes disagree"),
        (lambda: Coverage()([1, np.nan], stats.norm()), "label nan in row 1"),
        (lambda: Coverage()([1, 2], stats.norm(0, [1, -1])), "not finite in row 1"),
        (lambda: Coverage(level=90), "level must be"),
        (lambda: fastobj.Huber().metric(CRPS()), "needs a loss from fastobj.distributions"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


WITH_KERNELS = [loss for loss in DISTRIBUTIONS if describe(loss).link.family.scores]


@pytest.mark.parametrize("loss", WITH_KERNELS, ids=repr)
@pytest.mark.parametrize("metric", [CRPS(), Coverage(), Coverage(level=0.05), Coverage(level=0.9999)], ids=repr)
@pytest.mark.parametrize("shift", [(0, 0), (12, -6), (-20, 2)], ids=["plain", "large and narrow", "small and wide"])
def test_kernels_score_a_forecast_as_scipy_does(loss, metric, shift, monkeypatch):
    margins = data_for(loss, 20_000)[1] + np.float32([*shift, 0][: len(loss.outputs)])
    y, weight = references.draw(loss, margins), weights_for(len(margins))
    y[:50], y[50:100], y[100:150] = 0, -y[50:100], 1000 * y[100:150]
    forecast = loss.distribution(margins)
    expected = [metric(y, references.left_to_scipy(forecast), w) for w in (None, weight)]
    monkeypatch.setattr(type(metric), "_scores", None)
    assert [metric(y, forecast, w) for w in (None, weight)] == pytest.approx(expected, rel=1e-6)
    assert [loss.metric(metric)(y, margins, w) for w in (None, weight)] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("loss", WITH_KERNELS, ids=repr)
@pytest.mark.parametrize("metric", [CRPS(), Coverage()], ids=repr)
def test_kernels_name_a_forecasts_bad_row(loss, metric):
    y, margins = data_for(loss, 10)
    forecast = loss.distribution(margins)
    getattr(forecast, "base", forecast).kwds["scale"][4] = -1
    with pytest.raises(ValueError, match="not finite in row 4"):
        metric(y, forecast)
    margins[3, 1] = np.nan
    with pytest.raises(ValueError, match="margin nan in row 3"):
        loss.metric(metric)(y, margins)
    assert np.isnan(loss.metric(metric)(y[:0], margins[:0]))


@pytest.mark.parametrize("metric", [CRPS(), Coverage()], ids=repr)
@pytest.mark.parametrize("margin", [-12, -6, 0, 6, 12])
@pytest.mark.parametrize("loss", [distributions.Gamma(), distributions.StudentT()], ids=repr)
def test_kernels_score_any_shape_as_scipy_does(loss, margin, metric):
    margins = data_for(loss, 5000)[1]
    margins[:, -1] += margin
    y = references.draw(loss, margins)
    expected = metric(y, references.left_to_scipy(loss.distribution(margins)))
    assert loss.metric(metric)(y, margins) == pytest.approx(expected, rel=1e-6)


def test_a_t_with_no_variance_is_left_to_scipy():
    y, ones = np.random.default_rng(0).standard_t(1.5, 100).astype("float32"), np.ones(100)
    assert CRPS()(y, stats.t(df=1.5 * ones, loc=0 * ones, scale=ones)) == CRPS()(y, stats.t(1.5))


@pytest.mark.parametrize("loss", DISTRIBUTIONS, ids=repr)
def test_a_forecast_is_what_scipy_would_have_frozen(loss):
    margins = data_for(loss, 10)[1]
    one, other = (getattr(forecast, "base", forecast) for forecast in map(loss.distribution, (margins, margins + 1)))
    theirs = getattr(stats, one.dist.name)(**one.kwds)
    assert type(one) is type(theirs) and vars(one).keys() == vars(theirs).keys()
    assert (one.a, one.b) == (theirs.a, theirs.b)
    one.random_state, theirs.random_state, other.random_state = 1, 1, 2
    for twin in (pickle.loads(pickle.dumps(one)), one):
        np.testing.assert_array_equal(twin.interval(0.8), theirs.interval(0.8))
    np.testing.assert_array_equal(one.rvs(10), theirs.rvs(10))
