"""The distribution functions of the gamma and of Student's t, against SciPy's and at their ends."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from fastobj_kernels.math import incomplete
from fastobj_kernels.scalar import binary

pytestmark = pytest.mark.any_xgboost

RANDOM = np.random.default_rng(0)
SHAPES = 10 ** RANDOM.uniform(-8, 5, 100_000)
# Over the mean: half of them anywhere, and half within a few deviations of it.
RATIOS = np.append(
    10 ** RANDOM.uniform(-9, 9, 50_000), abs(1 + 3 * RANDOM.normal(size=50_000) / SHAPES[50_000:] ** 0.5)
)


def compiled(function):
    inlined = binary(function)
    return numba.vectorize("float64(float64, float64)")(lambda a, x: inlined(a, x))


def test_the_gammas():
    cdf = compiled(incomplete.gamma_cdf)
    assert_allclose(cdf(SHAPES, RATIOS), special.gammainc(SHAPES, SHAPES * RATIOS), atol=1e-12, rtol=0)
    with np.errstate(all="ignore"):
        assert_allclose(cdf(incomplete.LARGEST_SHAPE, [1e-300, 1, 1e280]), [0, 0.5, 1], atol=1e-9)
        assert_allclose(cdf(1e-300, [1e-300, 1, 1e280]), 1, atol=1e-9)


def test_students():
    tails = compiled(incomplete.student_tails)
    with np.errstate(all="ignore"):
        assert_allclose(tails(2 + SHAPES, RATIOS**2), 2 * special.stdtr(2 + SHAPES, -RATIOS), rtol=1e-11, atol=1e-280)
        assert_allclose(tails(incomplete.LARGEST_SHAPE, [0, 4, 1e200]), [1, 2 * special.ndtr(-2), 0], rtol=1e-11)


def test_the_beta_function_beside_a_half():
    inverse, shapes = compiled(lambda a, _: incomplete.inverse_half_beta(a)), SHAPES[SHAPES < 100]
    assert_allclose(inverse(shapes, shapes), 1 / special.beta(shapes, 0.5), rtol=1e-12)
