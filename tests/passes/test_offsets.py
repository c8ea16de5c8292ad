import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost as xgb
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import cross_val_score

import fastobj as fo
from fastobj.metrics import MAE, PoissonDeviance
from tests.helpers import distribution_references, families, problems, references
from tests.helpers.catalogue import LOSSES, VARIANTS, data_for, is_multiclass, matrix, weights_for
from tests.helpers.problems import X

RANDOM = np.random.default_rng(4)
EXPOSURE = RANDOM.uniform(0.05, 20, len(X))
CLAIMS = RANDOM.poisson(EXPOSURE * 0.03 * np.exp(X[:, 0] / 2))
TABLE = pd.DataFrame({"log_exposure": np.log(EXPOSURE)})
LOSS = fo.Poisson().with_offset("log_exposure")
CUSTOM = fo.custom_loss(link="log")(references.function_of(fo.Poisson()))()


def policies(dataset=xgb.DMatrix):
    return fo.attach(dataset(X, CLAIMS), log_exposure=TABLE.log_exposure)


@pytest.mark.parametrize("loss", [*LOSSES, *VARIANTS, CUSTOM], ids=repr)
def test_every_loss_adds_it_to_the_margin_and_starts_at_the_minimum(loss):
    y, margin = data_for(loss)
    offset = np.random.default_rng(1).uniform(3, 4, margin.shape if is_multiclass(loss) else len(y)).astype("float32")
    shifted, weight = (margin.T + offset.T).T, weights_for(len(y))
    ours, given = loss.with_offset("o"), {"sample_weight": weight, "row_data": {"o": offset}}
    assert_allclose(ours.grad_hess(y, margin, **given), loss.grad_hess(y, shifted, weight))
    assert_allclose(ours(margin, fo.attach(matrix(y, weight), o=offset)), loss(shifted, matrix(y, weight)))
    assert ours.value(y, margin, **given) == loss.value(y, shifted, weight)
    start = np.zeros_like(margin) + ours.intercept(y, **given)
    steps = 0.02 * np.eye(margin[0].size)
    nearby = [ours.value(y, start + step, **given) for step in (*steps, *-steps)]
    assert ours.value(y, start, **given) <= min(nearby) + 1e-7


def long_formula(y, margin):
    return sum(np.tanh((margin - y) / k) ** 2 for k in range(1, 40))


@pytest.mark.parametrize(
    "loss, like",
    [
        (fo.Poisson(), None),
        (fo.AbsoluteError(), None),
        (fo.custom_loss(long_formula)(), fo.Huber()),
        (fo.distributions.NegativeBinomial(), None),
        (families.laplace(), fo.distributions.Normal()),
        (fo.AFT(), None),
    ],
    ids=lambda value: value and value._name,
)
def test_the_loop_adds_it_with_no_pass_of_its_own(loss, like, launches):
    """With outliers, so that the passes which find the scales are all made."""
    like = like or loss
    y, margin = (distribution_references.data_for if hasattr(like, "outputs") else data_for)(like, 40_000)
    y[::50] *= 1000
    offset = np.random.default_rng(1).uniform(-1, 1, len(y)).astype("float32")
    shifted, ours = margin.copy(), loss.with_offset("o")
    shifted.reshape(len(y), -1)[:, 0] += offset
    expected = loss(y, shifted), loss.value(y, shifted)
    n_passes = len(launches)
    found = ours(y, margin, None, {"o": offset}), ours.value(y, margin, row_data={"o": offset})
    assert np.array_equal(found[0], expected[0]) and found[1] == expected[1] and len(launches) == 2 * n_passes


def test_is_part_of_the_value():
    for loss in (fo.Tweedie(), CUSTOM):
        ours = loss.with_offset("o")
        assert loss != ours == pickle.loads(pickle.dumps(ours)) == sklearn.clone(ours) != loss.with_offset("p")
        assert ours.with_offset(None) == loss and repr(ours) == f"{loss}.with_offset('o')"
    assert fo.Tweedie().with_offset("o").replace(power=1.2) == fo.Tweedie(power=1.2).with_offset("o")


@pytest.mark.parametrize("loss", [LOSS, CUSTOM.with_offset("log_exposure")], ids=repr)
def test_ten_rounds_predict_the_total(loss, tmp_path, record_property):
    dtrain = policies()
    models = [
        fo.train({"max_depth": 3}, dtrain, 10, obj=loss),
        xgb.train({"max_depth": 3} | loss.params(dtrain), dtrain, 10, obj=loss),
        fo.XGBRegressor(objective=loss, n_estimators=10, max_depth=3).fit(X, CLAIMS, row_data=TABLE).get_booster(),
        fo.lightgbm.train({"verbose": -1, "max_depth": 3}, policies(lgb.Dataset), 10, obj=loss),
    ]
    shares = [float(rate @ EXPOSURE / CLAIMS.sum()) for rate in problems.predict_without_fastobj(models, tmp_path)]
    record_property("shares", shares)
    assert_allclose(shares, 1, atol=0.05)
    assert loss.intercept(CLAIMS, row_data=TABLE) == pytest.approx(np.log(CLAIMS.sum() / EXPOSURE.sum()), abs=1e-5)


def test_matches_base_margin_from_the_same_start():
    start = LOSS.intercept(CLAIMS, row_data=TABLE)
    theirs = xgb.DMatrix(X, CLAIMS, base_margin=TABLE.log_exposure + start)
    expected = xgb.train(problems.MATCHING | {"objective": "count:poisson"}, theirs, 5).predict(theirs)
    assert_allclose(fo.train(problems.MATCHING, policies(), 5, obj=LOSS).predict(policies()) * EXPOSURE, expected, 1e-4)


def test_our_metrics_see_it_once():
    margins = fo.make_metric(lambda y, margin: np.exp(margin).sum(), maximize=False, name="total", takes_margin=True)
    metrics = [MAE(), mean_poisson_deviance, margins, fo.Poisson().metric(), LOSS.metric(PoissonDeviance())]
    dtrain, log = policies(), {}
    model = fo.train({}, dtrain, 3, [(dtrain, "t")], LOSS, custom_metric=metrics, evals_result=log, verbose_eval=False)
    counts = model.predict(dtrain) * EXPOSURE
    deviance = mean_poisson_deviance(CLAIMS, counts)
    expected = [MAE()(CLAIMS, counts), deviance, counts.sum(), deviance / 2, PoissonDeviance()(CLAIMS, counts)]
    assert_allclose([values[-1] for values in log["t"].values()], expected, rtol=1e-5)
    dataset = policies(lgb.Dataset)
    model = fo.lightgbm.train({"verbose": -1, "metric": "l1"}, dataset, 3, [dataset], obj=LOSS)
    assert model.best_score["training"]["l1"] == pytest.approx(MAE()(CLAIMS, model.predict(X) * EXPOSURE), rel=1e-5)


def test_it_follows_the_folds():
    history, folds = fo.cv({}, policies(), 3, obj=LOSS, custom_metric=MAE(), return_models=True)
    errors = [MAE()(CLAIMS[rows], model.predict(xgb.DMatrix(X[rows])) * EXPOSURE[rows]) for model, rows in folds]
    assert history["test-MAE-mean"].iloc[-1] == pytest.approx(np.mean(errors), rel=1e-5)
    with sklearn.config_context(enable_metadata_routing=True):
        model = fo.XGBRegressor(objective=LOSS, n_estimators=3).set_fit_request(row_data=True)
        splits = [(np.setdiff1d(np.arange(len(X)), rows), rows) for _, rows in folds]
        scores = cross_val_score(model, X, CLAIMS, cv=splits, params={"row_data": TABLE}, scoring=MAE().scorer())
    assert_allclose(-scores, errors, rtol=1e-3)


def test_what_cannot_see_it_is_refused():
    with pytest.raises(ValueError, match="built-in metric aucpr cannot see the offset"):
        fo.train({"eval_metric": "aucpr"}, policies(), 1, obj=LOSS)
    with pytest.raises(ValueError, match="cannot see the offset"):
        fo.lightgbm.train({"metric": "auc_mu"}, policies(lgb.Dataset), 1, obj=LOSS)
    with pytest.raises(ValueError, match="would not see the offset"):
        fo.custom_loss(intercept=np.mean)(references.squared_error)().with_offset("o").intercept(
            [1], None, row_data={"o": [1]}
        )
    with pytest.raises(ValueError, match="without the log link or the offset"):
        fo.train({}, policies(), 1, obj=LOSS, custom_metric=lambda margin, dmatrix: ("zero", 0))


def test_bad_offsets_are_named():
    with pytest.raises(ValueError, match="'log_exposure' is missing"):
        fo.train({}, xgb.DMatrix(X, CLAIMS), 1, obj=LOSS)
    with pytest.raises(ValueError, match="offset 'log_exposure' is -inf in row 1.*no exposure"):
        LOSS.params(fo.attach(matrix([1, 0]), log_exposure=[0, -np.inf]))
    with pytest.raises(ValueError, match="shapes disagree"):
        LOSS.intercept([1, 2], row_data={"log_exposure": np.ones((2, 3))})
    with pytest.raises(ValueError, match="a column for each class"):
        fo.Softmax().with_offset("o").intercept([0, 1, 2], row_data={"o": [1, 2, 3]})
    with pytest.raises(TypeError, match="name of a per-row column"):
        fo.Poisson().with_offset(np.log(EXPOSURE))
