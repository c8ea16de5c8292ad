"""Several outputs for one label, in every entry point."""

import pickle

import lightgbm
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import cross_val_score

import fastobj
from fastobj import distributions
from fastobj.metrics import CRPS, RMSE, Coverage
from tests.helpers import distribution_references as references
from tests.helpers import problems, tables
from tests.helpers.catalogue import DISTRIBUTIONS
from tests.helpers.problems import WEIGHTS, X, at_best, needs_starts, stopped
from tests.helpers.references import XGBOOST

NORMAL, TREES = distributions.Normal(), {"eta": 0.1, "max_depth": 4}
Y, TRAIN, VALID = problems.labels("positive"), slice(1400), slice(1400, None)


def part(rows, y=Y):
    return xgb.DMatrix(X[rows], y[rows], weight=WEIGHTS[rows])


def best_shift(margins, rows=VALID):
    """Of a normal. It is 0 once the spread fits these rows."""
    return np.log(np.average(((Y[rows] - margins[:, 0]) / np.exp(margins[:, 1])) ** 2, weights=WEIGHTS[rows])) / 2


@needs_starts
@pytest.mark.parametrize("loss", DISTRIBUTIONS, ids=references.name_of)
def test_known_parameters_are_recovered(loss):
    """Each output takes two values, by a feature of its own."""
    count = len(loss.outputs)
    flags = np.random.default_rng(0).integers(0, 2, (30_000, count))
    true = np.array([1, -1.5, -0.5][:count]) + flags * [0.8, 1, 1.5][:count]
    y = references.draw(loss, true)
    sets = xgb.DMatrix(flags[:24_000], y[:24_000]), xgb.DMatrix(flags[24_000:], y[24_000:])
    errors = np.abs(at_best(stopped(loss, *sets, {"max_depth": 1}), flags) - true).mean(axis=0)
    assert (errors < [0.02, 0.08, 0.25][:count]).all()


@pytest.mark.slow
@needs_starts
@pytest.mark.parametrize("loss", [NORMAL, distributions.StudentT(), distributions.Gamma()], ids=references.name_of)
def test_on_a_real_table_intervals_cover_and_the_labels_size_does_not_matter(loss):
    features, minutes = tables.sample("air_time", 9000)
    found = []
    for size in (1, 1e4, 1e-5):
        y = minutes * size
        model = stopped(loss, xgb.DMatrix(features[:5000], y[:5000]), xgb.DMatrix(features[5000:7000], y[5000:7000]))
        margins = at_best(model, features[7000:])
        assert 0.87 < Coverage()(y[7000:], loss.distribution(margins)) < 0.93
        found.append(loss.value(y[7000:], margins) - np.log(size))
    assert abs(found[1] - found[0]) < 0.01 and abs(found[2] - found[0]) < 0.03


@needs_starts
def test_the_shift_fits_the_watched_rows_at_the_best_round_and_is_saved(tmp_path):
    log, evals = {}, [(dtrain := part(TRAIN), "train"), (dvalid := part(VALID), "valid"), (part(slice(50)), "other")]
    stopping = xgb.callback.EarlyStopping(rounds=20, data_name="valid", save_best=True)
    options = {"evals": evals, "callbacks": [stopping], "early_stopping_rounds": None, "evals_result": log}
    model = stopped(NORMAL, dtrain, dvalid, **options)
    (margins,) = problems.predict_without_fastobj([model], tmp_path)
    assert_array_equal(margins[VALID], model.predict(dvalid))
    assert abs(best_shift(margins[VALID])) < 2e-4 and best_shift(margins[TRAIN], TRAIN) < -0.1
    for name, rows in (("valid", VALID), ("other", slice(50))):
        logged = log[name]["Normal"][model.best_iteration]
        assert logged == pytest.approx(NORMAL.value(Y[rows], margins[rows], WEIGHTS[rows]), rel=1e-5)
    plain = stopped(NORMAL.replace(fit_spread=False), dtrain, dvalid)
    assert_allclose(problems.base_score(plain), NORMAL.intercept(Y[TRAIN], WEIGHTS[TRAIN]), rtol=1e-6)
    assert plain.best_score > model.best_score


@needs_starts
def test_a_continued_model_is_shifted_anew_and_must_have_the_same_outputs():
    first = fastobj.train(TREES, part(TRAIN), 5, obj=NORMAL.replace(fit_spread=False))
    model = stopped(NORMAL, part(TRAIN), part(VALID), xgb_model=first)
    assert model.best_iteration > 5 and abs(best_shift(at_best(model, X[VALID]))) < 2e-4
    for loss in (distributions.Gamma(), fastobj.SquaredError()):
        with pytest.raises(ValueError, match="does not fit the model to continue"):
            fastobj.train({}, part(TRAIN), 1, obj=loss, xgb_model=first)
    with pytest.raises(ValueError, match="2 outputs, but the model to continue 1"):
        fastobj.train({}, part(TRAIN), 1, obj=NORMAL, xgb_model=xgb.train({}, part(TRAIN), 1))


def on_lightgbm(loss, params=None, **options):
    train_set = lightgbm.Dataset(X[TRAIN], Y[TRAIN], weight=WEIGHTS[TRAIN])
    sets = [train_set, train_set.create_valid(X[VALID], Y[VALID], weight=WEIGHTS[VALID])]
    return fastobj.lightgbm.train(
        {"verbose": -1, "num_threads": 1} | (params or {}), train_set, 100, sets, obj=loss, **options
    )


@needs_starts
def test_counts_are_not_shifted_and_take_an_exposure():
    exposure = np.random.default_rng(0).uniform(1, 20, len(X))
    loss, rate = distributions.NegativeBinomial().with_offset("log_exposure"), np.exp(X[:, 0] / 2)
    y, table = (
        np.random.default_rng(1).negative_binomial(5, 5 / (5 + rate * exposure)),
        {"log_exposure": np.log(exposure)},
    )
    model = fastobj.XGBRegressor(objective=loss, n_estimators=30, max_depth=2).fit(X, y, row_data=table)
    assert np.abs(model.predict(X) / rate - 1).mean() < 0.08
    forecast = model.predict_distribution(X, row_data=table)
    assert_allclose(forecast.mean(), model.predict(X) * exposure, rtol=1e-5)
    assert CRPS().scorer()(model, X, y, row_data=table) == pytest.approx(-CRPS()(y, forecast))


@needs_starts
def test_each_fold_has_its_own_shift():
    history, folds = fastobj.cv(TREES, part(slice(None)), 300, obj=NORMAL, early_stopping_rounds=10, return_models=True)
    margins = [model.predict(xgb.DMatrix(X[rows])) for model, rows in folds]
    assert len({fastobj.held_back(model)["shift"][1] for model, _ in folds}) == len(folds)
    values = [NORMAL.value(Y[rows], found, WEIGHTS[rows]) for found, (_, rows) in zip(margins, folds, strict=True)]
    assert history["test-Normal-mean"].iloc[-1] == pytest.approx(np.mean(values), rel=1e-5)


@needs_starts
def test_the_regressor_predicts_the_mean_however_it_is_stored(tmp_path):
    loss, metrics = distributions.LogNormal(), [mean_absolute_error, RMSE(), CRPS(), Coverage()]
    model = fastobj.XGBRegressor(objective=loss, eval_metric=metrics, early_stopping_rounds=10, **TREES)
    model.fit(X[TRAIN], Y[TRAIN], eval_set=[(X[VALID], Y[VALID])], verbose=False)
    forecast, log = loss.distribution(model.predict(X[VALID], output_margin=True)), model.evals_result()["validation_0"]
    assert model.best_iteration == np.argmin(log["CRPS"]) > 20
    assert log["RMSE"][model.best_iteration] == pytest.approx(RMSE()(Y[VALID], forecast.mean()), rel=1e-5)
    model.save_model(tmp_path / "model.json")
    (loaded := fastobj.XGBRegressor()).load_model(tmp_path / "model.json")
    for twin in (pickle.loads(pickle.dumps(model)), loaded, model.set_params(objective=distributions.Gamma())):
        assert_allclose(twin.predict(X[VALID]), forecast.mean(), rtol=1e-5)
        assert_array_equal(twin.predict_distribution(X[VALID]).ppf(0.9), forecast.ppf(0.9))
        assert twin.predict(X[:1]).shape == (1,)
        assert CRPS().scorer()(twin, X[VALID], Y[VALID]) == pytest.approx(-CRPS()(Y[VALID], forecast))
    unshifted = fastobj.XGBRegressor(objective=loss, n_estimators=5).set_params(objective__fit_spread=False)
    assert cross_val_score(unshifted, X, Y, cv=2, scoring="r2").min() > 0.2


@pytest.mark.parametrize(
    "stopping", [{"callbacks": [lightgbm.early_stopping(10)]}, {"params": {"n_iter_no_change": 10}}]
)
def test_lightgbm_saves_the_shift_and_does_not_stop_on_coverage(stopping, tmp_path):
    log = {}
    callbacks = [lightgbm.record_evaluation(log), *stopping.get("callbacks", ())]
    model = on_lightgbm(NORMAL, stopping.get("params"), callbacks=callbacks, feval=Coverage())
    (margins,) = problems.predict_without_fastobj([model], tmp_path)
    assert abs(best_shift(margins[VALID])) < 2e-4
    assert model.best_iteration == np.argmin(log["valid_1"]["Normal"]) + 1 > 10
    coverage = Coverage()(Y[VALID], NORMAL.distribution(margins[VALID]), WEIGHTS[VALID])
    assert log["valid_1"]["Coverage"][model.best_iteration - 1] == pytest.approx(coverage)


@needs_starts
def test_what_would_be_wrong_is_refused():
    beside = xgb.DMatrix(X, Y, base_margin=np.zeros((len(X), 2)))
    for call, message in [
        (lambda: fastobj.train({"eval_metric": "pre"}, part(TRAIN), obj=NORMAL), "cannot tell the outputs apart"),
        (lambda: on_lightgbm(NORMAL, {"metric": "auc_mu"}), "cannot tell the outputs apart"),
        (lambda: on_lightgbm(NORMAL, {"num_class": 3}), "2 outputs"),
        (lambda: stopped(NORMAL, part(TRAIN), beside, {"multi_strategy": "multi_output_tree"}), "base_margin replaces"),
        (lambda: stopped(distributions.Gamma(), part(TRAIN), part(VALID, -Y), custom_metric=RMSE()), "Gamma.*label -"),
        (lambda: fastobj.train({}, xgb.DMatrix(X, X[:, :2]), obj=NORMAL), "needs 1 label"),
        (lambda: fastobj.XGBClassifier(objective=NORMAL).fit(X, Y > 3), "use fastobj.XGBRegressor"),
        (lambda: fastobj.XGBRanker(objective=NORMAL).fit(X, Y > 3, group=[len(X)]), "use fastobj.XGBRegressor"),
        (lambda: fastobj.XGBRegressor(n_estimators=1).fit(X, Y).predict_distribution(X), "fastobj.distributions"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(ValueError, match="would get margins, without each output's link"):
        stopped(NORMAL, part(TRAIN), part(VALID), custom_metric=lambda predt, dmatrix: ("plain", 0.0))


@pytest.mark.skipif(XGBOOST >= (3, 1), reason="only older versions refuse")
@pytest.mark.parametrize("loss", [NORMAL, references.normal()], ids=repr)
def test_an_old_xgboost_is_refused(loss):
    for call in (loss.params, lambda dtrain: fastobj.train({}, dtrain, obj=loss)):
        with pytest.raises(ValueError, match="need XGBoost 3.1 or later"):
            call(part(TRAIN))


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss", [NORMAL, distributions.ZeroInflatedPoisson()], ids=references.name_of)
def test_check_finds_no_fault(loss):
    report = fastobj.check(loss, part(TRAIN, problems.labels("count")))
    assert report.ok, str(report)
