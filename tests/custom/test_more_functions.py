"""The functions of NumPy that are more than one instruction or polynomial: waves, steps, choices and knots."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastobj as fo
from tests.helpers.catalogue import matrix

pytestmark = pytest.mark.any_xgboost

KNOTS, HEIGHTS = [-2, -0.5, 1, 1, 3], [4, 0.5, 0, 2, 3]
FUNCTIONS = {
    "sin and cos": lambda r: np.sin(r) * np.cos(2 * r),
    "arcsinh": lambda r: np.arcsinh(r) ** 2,
    "floor": lambda r: (r - np.floor(r)) ** 2,
    "select": lambda r: np.select([r < -1, r < 1, r < 0], [r**4, np.exp(r), r], default=2 * r * r),
    "interp": lambda r: r * np.interp(r, KNOTS, HEIGHTS) + np.interp(r, np.array(KNOTS), HEIGHTS, left=-1, right=7),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_value_and_derivatives_are_numpys(function):
    loss = fo.custom_loss(hessian="exact")(lambda y, margin: function(margin - y))()
    r, step = np.arange(-64, 64) / 16 + 1 / 32, 1e-4
    grad, hess = loss.grad_hess(0 * r, r)
    assert_allclose(loss.per_row(0 * r, r), function(r), 1e-5, 1e-6)
    assert_allclose(grad, (function(r + step) - function(r - step)) / (2 * step), 1e-4, 1e-5)
    assert_allclose(hess, (function(r + step) - 2 * function(r) + function(r - step)) / step**2, 1e-4, 1e-4)
    assert fo.from_dict(loss.to_dict()) == loss


def test_waves_are_exact_to_float32_up_to_their_limit():
    angles = (np.geomspace(1e-30, 9.9e11, 20_000) * np.resize([1, -1], 20_000)).astype("float32")
    for wave in (np.sin, np.cos):
        loss = fo.custom_loss(lambda y, margin, *, wave=wave: wave(margin))()
        assert_allclose(loss.per_row(angles, angles), wave(angles.astype(float)), rtol=1.2e-7)
        with pytest.raises(ValueError, match="not finite in row 1"):
            loss.value([0, 0], [0, 2e12])


def test_jit_leaves_waves_to_numpy_which_has_no_limit():
    callback, angles = fo.jit(lambda predt, dtrain: (np.sin(predt), np.cos(predt))), np.full(100_000, 1e20, "float32")
    with pytest.warns(match="cannot fuse sin"):
        assert_allclose(callback(angles, matrix(angles * 0))[0], np.sin(angles))


def test_isnan_says_what_a_missing_value_means():
    loss = fo.custom_loss(lambda y, margin, cost: np.where(np.isnan(cost), 5, cost > 1) * (margin - y) ** 2)()
    assert_allclose(loss.per_row([0, 0, 0], [1, 1, 1], row_data={"cost": [np.nan, 2, 0]}), [5, 1, 0])
    assert fo.from_dict(loss.to_dict()) == loss


def test_interp_keeps_a_nan_takes_parameters_and_refuses_bad_knots():
    loss = fo.custom_loss(lambda y, margin, cost, *, top=2.0: np.interp(cost, [0, 1], [1, top]) * margin**2)()
    assert loss.replace(top=5).value([0], [1], row_data={"cost": [0.5]}) == 3
    with pytest.raises(ValueError, match="not finite in row 0"):
        loss.value([0], [1], row_data={"cost": [np.nan]})
    for function, message in [
        (lambda y, margin: np.interp(margin, [1, 0], [0, 1]), "in rising order"),
        (lambda y, margin: np.interp(margin, y, y), "only constant knots"),
        (lambda y, margin: np.interp(margin, range(257), range(257)), "1 to 256 knots"),
    ]:
        with pytest.raises(ValueError, match=message):
            fo.custom_loss(function)()
