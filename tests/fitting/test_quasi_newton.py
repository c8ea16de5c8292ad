"""The search within bounds, against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from fastobj._fitting.quasi_newton import lowest_in_box

pytestmark = pytest.mark.any_xgboost


@pytest.mark.parametrize("seed", range(20))
def test_it_finds_the_lowest_point_of_a_narrow_valley(seed):
    random = np.random.default_rng(seed)
    size = 2 + seed % 5
    mixing, centre = random.normal(size=(size + 1, size)) + 1, 2 * random.normal(size=size)
    reach = np.where(random.random(size) < 0.5, np.inf, random.integers(0, 3, size))

    def function(point):
        distances = mixing @ (point - centre)
        return np.sqrt(1 + distances**2).sum(), mixing.T @ (distances / np.sqrt(1 + distances**2))

    bounds, exact = optimize.Bounds(-reach, reach), {"ftol": 1e-15, "gtol": 1e-9}
    expected = optimize.minimize(function, np.zeros(size), jac=True, method="L-BFGS-B", bounds=bounds, options=exact)
    point, height = lowest_in_box(function, -reach, reach, 1e-4)
    assert height == pytest.approx(expected.fun, abs=1e-4) and height == function(point)[0]
    assert (np.abs(point) <= reach).all()


def test_it_turns_back_where_the_height_is_not_finite():
    def function(point):
        return (np.inf, point * np.nan) if point[0] > 0.2 else (50 * (point[0] - 0.1) ** 2, 100 * (point - 0.1))

    assert_allclose(lowest_in_box(function, np.array([-np.inf]), np.array([np.inf]), 1e-6)[0], 0.1)
