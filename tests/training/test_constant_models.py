"""A model in which no tree split is refused if its loss's scale is to blame, and otherwise draws a warning."""

import warnings

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb

import fastobj as fo
from tests.helpers.problems import WEIGHTS, X, labels

Y = labels("real") - 10


def tiny_hessian(margin, dataset):
    return 1e-9 * (margin - dataset.get_label()), np.full(len(margin), 1e-9)


@pytest.mark.parametrize(
    "params, dtrain, obj, cause",
    [
        ({}, xgb.DMatrix(X, 1000 * Y), fo.Linex(), "One row holds .* too steep"),
        ({}, xgb.DMatrix(X, 1e4 * labels("positive")), fo.SquaredLogError(hessian="exact"), "min_child_weight=1"),
        ({}, xgb.DMatrix(X, Y, weight=WEIGHTS / 1e4), fo.SquaredError(), "min_child_weight=1.*weights"),
        ({}, xgb.DMatrix(X, Y * 1e-25), fo.SquaredError(), "tiny"),
        ({}, xgb.DMatrix(X, Y), tiny_hessian, "tiny_hessian: .*min_child_weight"),
    ],
)
def test_a_fault_of_scale_is_refused(params, dtrain, obj, cause):
    with pytest.raises(ValueError, match=f"(?=.*no tree split).*{cause}"):
        fo.train(params, dtrain, 5, obj=obj)


@pytest.mark.parametrize(
    "params, dtrain, obj, cause",
    [
        ({"min_split_loss": 1e9}, xgb.DMatrix(X, labels("classes")), fo.Softmax(), r"gamma=1e\+09"),
        ({}, xgb.DMatrix(X[:200], np.arange(200) < 1), fo.Logistic(), "min_child_weight=1"),
        ({}, xgb.DMatrix(0 * X, Y), fo.Huber(), "features are constant"),
        ({"multi_strategy": "multi_output_tree"}, xgb.DMatrix(0 * X, X[:, :2]), fo.Huber(), "features are constant"),
    ],
)
def test_a_constant_that_is_right_draws_a_warning(params, dtrain, obj, cause):
    with pytest.warns(UserWarning, match=cause) as caught:
        fo.train(params, dtrain, 5, obj=obj)
    assert [(warning.filename, "no tree split" in str(warning.message)) for warning in caught] == [(__file__, True)]


def test_a_plain_objective_is_named():
    def flat(y, margin):
        return margin - y, np.zeros_like(margin)

    with pytest.raises(ValueError, match="^flat: no tree split.*add up to 0"):
        fo.XGBRegressor(objective=flat, n_estimators=2).fit(X, Y)
    with pytest.raises(ValueError, match="^tiny_hessian: no tree split.*min_sum_hessian_in_leaf"):
        fo.lightgbm.train({"verbose": -1}, lgb.Dataset(X, Y), 2, obj=tiny_hessian)


def test_every_entry_point_warns_once():
    loss = fo.SquaredError()
    for train, cause in (
        (lambda: fo.cv({"min_child_weight": 1e6}, xgb.DMatrix(X, Y), 2, obj=loss), "min_child_weight"),
        (lambda: fo.XGBRegressor(objective=loss, reg_alpha=1e9, n_estimators=2).fit(X, Y), "reg_alpha"),
        (lambda: fo.lightgbm.train({"verbose": -1, "reg_alpha": 1e9}, lgb.Dataset(X, Y), 2, obj=loss), "lambda_l1"),
    ):
        with pytest.warns(UserWarning, match=f"no tree split.*{cause}") as caught:
            train()
        assert len(caught) == 1


@pytest.mark.parametrize(
    "params, dtrain, rounds",
    [
        ({}, xgb.DMatrix(X, np.full(len(X), 3.3), weight=WEIGHTS), 3),
        ({"base_score": 0}, xgb.DMatrix(X, np.full(len(X), 3.3), weight=WEIGHTS), 3),
        ({"gamma": 100}, xgb.DMatrix(X, Y), 50),
        ({"multi_strategy": "multi_output_tree"}, xgb.DMatrix(X, X[:, :2]), 3),
        ({"booster": "gblinear"}, xgb.DMatrix(X, Y), 3),
        ({"booster": "dart"}, xgb.DMatrix(X, Y), 3),
        ({}, xgb.DMatrix(X, Y), 0),
    ],
)
def test_a_sound_model_draws_none(params, dtrain, rounds):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fo.train(params, dtrain, rounds, obj=fo.SquaredError())
    assert not [warning for warning in caught if "no tree split" in str(warning.message)]


@pytest.mark.parametrize("size, message", [(1e37, r"past the limit of 1e\+30"), (1e-36, "from 1e-30 to 1e30")])
def test_a_log_link_refuses_labels_beyond_its_reach(size, message):
    with pytest.raises(ValueError, match="from 1e-30 to 1e30. Rescale"):
        fo.Gamma().intercept(np.exp(Y / 5) * size)
    with pytest.raises(ValueError, match=f"{message}.* Rescale"):
        fo.train({}, xgb.DMatrix(X, np.exp(Y / 5) * size), 1, obj=fo.Gamma())
