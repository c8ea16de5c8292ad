"""Some Hessians allow for the learning rate, and must follow a scheduler's."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal

import fastobj as fo
import fastobj.lightgbm
from tests.helpers import families
from tests.helpers.problems import X, labels, margins

Y, ERAS, QUIET = labels("positive"), families.GROUPS % 7, {"verbose": -1, "n_jobs": 1}
LOSSES = [
    fo.Quantile(alpha=0.9),
    fo.AbsolutePercentageError(),
    fo.Huber() + 9 * fo.Quantile(alpha=0.9),
    fo.custom_loss(lambda y, margin: np.maximum(9 * (y - margin), margin - y))(),
    fo.custom_loss(groups="era", link="log")(lambda y, margin, era: np.abs(margin - y) + era.mean(margin - y) ** 2)(),
]


class Scheduler(xgb.callback.TrainingCallback):
    """XGBoost's own sets the rate only after a round, in its older versions."""

    def __init__(self, rates):
        self.rates = rates

    def before_iteration(self, model, epoch, evals_log):
        model.set_param("learning_rate", self.rates[epoch])
        return False


@pytest.mark.parametrize("train", [xgb.train, fo.train])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_a_constant_schedule_is_that_rate_in_xgboost(loss, train):
    dtrain = fo.attach(xgb.DMatrix(X, Y), era=ERAS)
    scheduled = train({}, dtrain, 8, obj=loss, callbacks=[Scheduler([0.05] * 8)])
    assert_array_equal(margins(scheduled), margins(train({"eta": 0.05}, dtrain, 8, obj=loss)))


@pytest.mark.parametrize("train", [lgb.train, fo.lightgbm.train])
@pytest.mark.parametrize("name", ["learning_rate", "eta"])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_and_in_lightgbm(loss, name, train):
    def trained(params, *callbacks):
        data = fo.attach(lgb.Dataset(X, Y), era=ERAS)
        return train(QUIET | params | {"objective": loss}, data, 8, callbacks=[*callbacks]).predict(X)

    assert_array_equal(trained({}, lgb.reset_parameter(**{name: [0.4] * 8})), trained({"eta": 0.4}))


@pytest.mark.parametrize("train", [xgb.train, fo.train])
def test_each_round_has_its_own_rate(train):
    loss, dtrain = fo.Quantile(alpha=0.9, fit_shift=False), xgb.DMatrix(X, Y)
    scheduled = train({}, dtrain, 6, obj=loss, callbacks=[Scheduler([0.3] * 3 + [0.05] * 3)])
    in_two = train({"eta": 0.05}, dtrain, 3, obj=loss, xgb_model=train({}, dtrain, 3, obj=loss))
    np.testing.assert_allclose(margins(scheduled), margins(in_two), atol=1e-5)
