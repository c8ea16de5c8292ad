"""`custom_loss(distribution=)`, and the CRPS of any family."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import betaln, gammaln

import fastobj as fo
from fastobj.metrics import CRPS, Coverage
from tests.helpers.problems import needs_starts
from tests.helpers.scipy_losses import gumbel, negative_binomial, weibull

X = np.random.default_rng(0).normal(size=(6000, 4)).astype("float32")
SIZE, SHAPE = np.exp(1 + X[:, 0] / 2), np.exp(0.8 + X[:, 1] / 3)
TRAIN, TEST = slice(0, 3000), slice(3000, None)
LOCATION_AND_SCALE = {"loc": "identity", "scale": "log"}


@fo.custom_loss(outputs=LOCATION_AND_SCALE, distribution="t")
def student(y, loc, scale, *, df=4.0):
    return np.log(scale) + (df + 1) / 2 * np.log1p(((y - loc) / scale) ** 2 / df)


@fo.custom_loss(outputs={"a": "log", "b": "log"}, distribution="betabinom")
def beta_binomial(y, a, b, *, n=30):
    return betaln(a, b) - betaln(y + a, n - y + b)


@fo.custom_loss(outputs={"mu": "log"}, distribution="poisson")
def poisson(y, mu):
    return mu - y * np.log(mu)


@fo.custom_loss(outputs={"scale": "log"}, distribution="rayleigh", spread="scale")
def rayleigh(y, scale):
    return 2 * np.log(scale) + (y / scale) ** 2 / 2


TRUTHS = {
    poisson: stats.poisson(10 * SIZE),
    rayleigh: stats.rayleigh(scale=SIZE),
    gumbel: stats.gumbel_r(10 * SIZE, SHAPE),
    weibull: stats.weibull_min(SHAPE, scale=100 * SIZE),
    negative_binomial: stats.nbinom(2 * SHAPE, 1 / (1 + 3 * SIZE)),
    student: stats.t(4, SIZE, SHAPE),
    beta_binomial: stats.betabinom(30, SIZE, SHAPE),
}


@needs_starts
@pytest.mark.parametrize("definition", TRUTHS, ids=lambda one: one.__name__)
def test_it_has_all_that_the_catalogues_distributions_have(definition, tmp_path):
    y, loss = TRUTHS[definition].rvs(random_state=0), definition()
    model = fo.XGBRegressor(objective=loss, eval_metric=[Coverage(), CRPS()], max_depth=3, n_estimators=60)
    model.fit(X[TRAIN], y[TRAIN], eval_set=[(X[-50:], y[-50:])], verbose=False)
    forecast, margins = model.predict_distribution(X[TEST]), model.predict(X[TEST], output_margin=True)
    assert forecast.dist.name == TRUTHS[definition].dist.name and fo.held_back(model)
    assert 0.86 < Coverage()(y[TEST], forecast) < 0.95
    assert_allclose(model.predict(X[TEST]), loss.distribution(margins).mean(), rtol=1e-6)
    assert np.corrcoef(model.predict(X[TEST]), TRUTHS[definition].mean()[TEST])[0, 1] > 0.9
    logged = model.evals_result()["validation_0"]["CRPS"][fo.held_back(model)["rounds"] - 1]
    assert logged == pytest.approx(CRPS()(y[-50:], loss.distribution(margins[-50:])), rel=1e-4)
    model.save_model(tmp_path / "model.json")
    loaded = fo.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    assert_array_equal(loaded.predict(X[TEST]), model.predict(X[TEST]))
    for twin in (
        pickle.loads(pickle.dumps(loss)),
        fo.from_dict(json.loads(json.dumps(loss.to_dict()))),
        loaded.objective,
    ):
        assert twin == loss and twin.distribution(margins[0]).mean() == loss.distribution(margins[0]).mean()


@pytest.mark.parametrize("definition", [gumbel, poisson], ids=lambda one: one.__name__)
def test_in_lightgbm_with_an_offset(definition):
    y, rows = TRUTHS[definition].rvs(random_state=0), {"shift": X[TRAIN, 3] / 100}
    model = fo.lightgbm.LGBMRegressor(objective=definition().with_offset("shift"), verbose=-1)
    model.fit(X[TRAIN], y[TRAIN], row_data=rows)
    assert_allclose(
        model.predict(X[TRAIN], row_data=rows), model.predict_distribution(X[TRAIN], row_data=rows).mean(), rtol=1e-6
    )
    assert 0.86 < Coverage()(y[TEST], forecast := model.predict_distribution(X[TEST])) < 0.95
    assert_allclose(model.predict(X[TEST]), forecast.mean(), rtol=1e-6)


@needs_starts
def test_a_parameter_of_the_function_is_the_familys_and_without_a_mean_the_median_is_predicted():
    model = fo.XGBRegressor(objective=student(df=1), n_estimators=3).fit(X, stats.cauchy(SIZE).rvs(random_state=0))
    assert model.predict_distribution(X).kwds["df"] == 1
    assert_allclose(model.predict(X), model.predict(X, output_margin=True)[:, 0], atol=1e-6)


def normal(y, loc, scale):
    return np.log(scale) + ((y - loc) / scale) ** 2 / 2


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (normal, {"distribution": "gumbel_r"}, "not the negative log-likelihood of scipy.stats.gumbel_r. At y="),
        (gumbel.__wrapped__, {"distribution": "gumbel_l"}, "not the negative log-likelihood"),
        (lambda y, loc, scale: normal(y, loc, scale) - np.log(scale), {}, "not the negative log-likelihood"),
        (lambda y, loc, scale: normal(y, loc, np.sqrt(scale)), {}, "not the negative log-likelihood"),
        (lambda y, loc, scale: normal(y, loc, scale) * 1.02, {}, "not the negative log-likelihood"),
        (lambda y, loc, scale: normal(y, loc, scale) + np.log(scale), {}, "not the negative log-likelihood"),
        (lambda y, loc, scale: np.log(scale) + (y - loc) / scale, {"distribution": "expon"}, "leaving loc out"),
        (lambda y, loc, scale, cost: cost * normal(y, loc, scale), {}, "no other data"),
        (normal, {"distribution": "t"}, r"has the parameters \['df', 'loc', 'scale'\]"),
        (lambda y, mean, std: normal(y, mean, std), {"outputs": {"mean": "identity", "std": "log"}}, "the name of one"),
        (normal, {"distribution": "gumbel"}, "Did you mean 'gumbel_"),
        (normal, {"distribution": stats.norm}, "Did you mean 'norm'"),
        (normal, {"distribution": "describe"}, "name of a family"),
        (normal, {"outputs": None}, "needs outputs="),
    ],
)
def test_what_is_refused(function, options, message):
    with pytest.raises(ValueError, match=message):
        fo.custom_loss(**{"outputs": LOCATION_AND_SCALE, "distribution": "norm"} | options)(function)()


@pytest.mark.any_xgboost
def test_terms_without_an_output_and_a_small_guard_are_allowed_and_an_edited_dictionary_is_not():
    def guarded(y, loc, scale):
        return normal(y, loc, scale + 1e-6) + gammaln(1 + y * y)

    loss = fo.custom_loss(outputs=LOCATION_AND_SCALE, distribution="norm")(guarded)()
    assert loss.distribution([3, 0]).interval(0.9) == pytest.approx(stats.norm(3).interval(0.9))
    with pytest.raises(ValueError, match="not the negative log-likelihood"):
        fo.from_dict(loss.to_dict() | {"distribution": "logistic"})


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss, bad", [(weibull, -1), (negative_binomial, 2.5), (beta_binomial, 31)])
def test_a_label_outside_the_family_is_named(loss, bad):
    for call in (loss().value, loss().grad_hess):
        with pytest.raises(ValueError, match=f"label {float(bad)} in row 1 must be"):
            call([1, bad], np.zeros((2, 2)))


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    "forecast",
    [
        stats.gumbel_r(1, 2), stats.weibull_min(0.6, scale=3), stats.logistic(-1, 0.01), stats.laplace(),
        stats.cauchy(), stats.fisk(2.5), stats.uniform(0, 3), stats.genextreme(-0.3), stats.invgamma(3),
        stats.invgauss(0.05, scale=40), stats.t(0.9),
    ],
    ids=lambda one: one.dist.name,
)  # fmt: skip
def test_crps_of_amounts_is_the_integral(forecast):
    for y in (-3, 0.2, 1, 40):
        ends = sorted({y, *forecast.ppf([0, 1e-4, 0.1, 0.5, 0.9, 1 - 1e-4, 1])})
        parts = [
            (forecast.cdf if high <= y else forecast.sf, low, high) for low, high in zip(ends, ends[1:], strict=False)
        ]
        with np.errstate(over="ignore"):
            expected = sum(integrate.quad(lambda x, side=side: side(x) ** 2, *pair)[0] for side, *pair in parts)
        assert CRPS()([y], forecast) == pytest.approx(expected, rel=2e-5)


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    "forecast",
    [stats.betabinom(30, 2, 5), stats.geom(0.01), stats.skellam(3, 40), stats.binom(40_000, 0.5), stats.yulesimon(2)],
    ids=lambda one: one.dist.name,
)
def test_crps_of_counts_is_the_sum(forecast):
    counts, y = np.arange(-200, 60_000), np.array([-150, 0, 3, 20_050, 50_000])
    below = np.cumsum(forecast.pmf(counts))
    expected = [np.sum((below - (counts >= one)) ** 2) for one in y]
    assert_allclose([CRPS()([one], forecast) for one in y], expected, rtol=1e-5)
    assert CRPS()(y, forecast) == pytest.approx(np.mean(expected), rel=1e-5)


@needs_starts
def test_the_zero_inflated_gamma_gets_the_total_of_amounts_with_zeros():
    random = np.random.default_rng(0)
    features = random.normal(size=(30_000, 4))
    y = (random.random(30_000) < 0.7) * random.gamma(0.9, 200 * np.exp(0.4 * features[:, 0]))
    model = fo.XGBRegressor(objective=fo.distributions.ZeroInflatedGamma()).fit(features[:10_000], y[:10_000])
    assert 0.9 < model.predict(features[10_000:]).sum() / y[10_000:].sum() < 1.1


@pytest.mark.any_xgboost
def test_one_outputs_margins_are_one_for_each_row():
    for margins in (np.log([1, 2, 3]), np.log([[1], [2], [3]])):
        assert_allclose(poisson().distribution(margins).mean(), [1, 2, 3], rtol=1e-6)
        assert_allclose(poisson().predict(margins), np.exp(margins), rtol=1e-6)


@needs_starts
def test_two_outputs_that_both_move_the_mean_still_find_the_width():
    """Its counts are large, and vary far less about their means than those do."""
    y = stats.nbinom(2000, 1 / (1 + SIZE)).rvs(random_state=0)
    model = fo.XGBRegressor(objective=negative_binomial(), max_depth=3).fit(X[TRAIN], y[TRAIN])
    assert 0.86 < Coverage()(y[TEST], model.predict_distribution(X[TEST])) < 0.95
