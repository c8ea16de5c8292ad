"""A model that is no better on its own rows than its start is refused, unless the user's limits explain that."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb

import fastobj as fo
import fastobj.lightgbm

_random = np.random.default_rng(0)
X, NOISE, QUIET = _random.normal(size=(1000, 3)), _random.normal(size=1000), {"verbose": -1}
Y = X[:, 0] + NOISE / 3
# Each step is a hundred times too long.
OVERSHOOTING = fo.custom_loss(hessian=lambda y, margin: 0.01 + 0 * y)(
    lambda y, margin: np.sqrt(1 + (margin - y) ** 2)
)()
# Its splits move no margin in float32.
STALLING = fo.custom_loss(hessian=lambda y, margin: 1e12 + 0 * y, intercept=1000)(
    lambda y, margin: 1e6 * (margin - 1000 - y) ** 2
)()

ROUTES = {
    "train": lambda loss, **params: fo.train(params, xgb.DMatrix(X, Y), 20, obj=loss),
    "xgboost.train": lambda loss: xgb.train({}, xgb.DMatrix(X, Y), 20, obj=loss),
    "cv": lambda loss: fo.cv({}, xgb.DMatrix(X, Y), 20, obj=loss),
    "XGBRegressor": lambda loss: fo.XGBRegressor(objective=loss, n_estimators=20).fit(X, Y),
    "lightgbm.train": lambda loss, **params: fo.lightgbm.train(QUIET | params, lgb.Dataset(X, Y), 20, obj=loss),
    "LightGBM's own": lambda loss: lgb.train(QUIET | {"objective": loss}, lgb.Dataset(X, Y), 20),
    "lightgbm.cv": lambda loss: fo.lightgbm.cv(QUIET, lgb.Dataset(X, Y), 20, nfold=2, obj=loss),
    "LGBMRegressor": lambda loss: fo.lightgbm.LGBMRegressor(objective=loss, n_estimators=20, **QUIET).fit(X, Y),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_model_that_has_got_worse_is_refused(route):
    with pytest.raises(ValueError, match="after 20 rounds .* has learnt nothing. Its steps are too long.*hessian="):
        ROUTES[route](OVERSHOOTING)


@pytest.mark.parametrize("route, limit", [("train", "gamma"), ("lightgbm.train", "min_gain_to_split")])
def test_a_model_that_has_not_moved_is_refused_unless_a_limit_may_be_the_cause(route, limit):
    with pytest.raises(ValueError, match="has learnt nothing. The features may say nothing.*intercept="):
        ROUTES[route](STALLING)
    with pytest.warns(UserWarning, match=f"has learnt nothing. The likely cause is {limit}=0.5"):
        ROUTES[route](STALLING, **{limit: 0.5})


@pytest.mark.filterwarnings("error")
def test_a_model_that_is_continued_or_has_hardly_begun_is_not_judged():
    dtrain = xgb.DMatrix(X, Y)
    assert fo.train({}, dtrain, 1, obj=STALLING).num_boosted_rounds() == 1
    assert (
        fo.train({}, dtrain, 5, obj=STALLING, xgb_model=fo.train({}, dtrain, 1, obj=STALLING)).num_boosted_rounds() == 6
    )


@pytest.mark.filterwarnings("ignore:.*may be the best prediction")
def test_a_quantile_that_is_zero_everywhere_is_no_error():
    y = np.maximum(NOISE - 0.5, 0)
    dtrain = xgb.DMatrix(X > 0, y)
    assert np.abs(fo.train({}, dtrain, 50, obj=fo.Quantile(alpha=0.3)).predict(dtrain)).max() < 0.02
