import numpy as np
import pytest
from scipy.special import expit

from fastobj._graph.operations import OPERATIONS
from fastobj._passes.threads import run_once
from fastobj_kernels.loops import fused
from fastobj_kernels.math import vector_math
from kernels import fit_polynomials

pytestmark = [pytest.mark.any_xgboost, pytest.mark.platform]

REFERENCES = {"sigmoid": expit, "softplus": lambda x: np.logaddexp(0, x)}
SPECIAL = [
    np.nan,
    np.inf,
    0.0,
    1e-45,
    1e-39,
    1.1754944e-38,
    1.0,
    1 - 2**-24,
    88.72283,
    88.7229,
    89.4,
    89.5,
    103.9,
    3.4e38,
]


def compiled(name, *arrays):
    dtype = arrays[0].dtype.name
    inputs = tuple(fused.Step("input", dtype, (i,)) for i in range(len(arrays)))
    step = fused.Step(OPERATIONS["expit" if name == "sigmoid" else name].emit, dtype, tuple(range(len(arrays))))
    loop = fused.array_loop(fused.Program((*inputs, step), (len(arrays),)), (dtype,) * len(arrays), 0, 1)
    result = np.empty_like(arrays[0])
    run_once(loop, arrays, [result], (), None)
    return result


def worst_ulp(name, x):
    with np.errstate(all="ignore"):
        exact = (REFERENCES.get(name) or getattr(np, name))(x.astype("float64"))
        rounded, result = exact.astype("float32"), compiled(name, x)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    ulp = np.ldexp(1.0, np.maximum(np.frexp(rounded[finite])[1] - 24, -149))
    ulp[rounded[finite] == 0] = 2.0**-149
    return (np.abs(result[finite] - exact[finite]) / ulp).max(initial=0)


@pytest.mark.parametrize("name", vector_math.ULP_BOUNDS)
def test_float32_error_is_within_the_stated_bound(name, request):
    bound = vector_math.ULP_BOUNDS[name]
    assert bound <= 4
    assert f"within {bound:g} ULP" in getattr(vector_math, name).__doc__
    assert worst_ulp(name, np.array([*SPECIAL, *np.negative(SPECIAL)], "float32")) <= bound
    for start in range(2039) if request.config.getoption("--every-float", False) else [0]:
        assert worst_ulp(name, np.arange(start, 2**32, 2039).astype("uint32").view("float32")) <= bound


@pytest.mark.parametrize("name", vector_math.ULP_BOUNDS)
def test_float64_keeps_its_precision(name):
    random = np.random.default_rng(0)
    x = np.concatenate([SPECIAL, [5e-324, 709.7, 710.4, 1e308], 10 ** random.uniform(-20, 3, 50_000)])
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        expected = (REFERENCES.get(name) or getattr(np, name))(x)
    np.testing.assert_allclose(compiled(name, x), expected, rtol=1e-15, atol=1e-307)


@pytest.mark.parametrize("name", ["expm1", "log1p", "tanh", "sinh", "arctan"])
def test_zeros_keep_their_sign(name):
    assert np.signbit(compiled(name, np.array([-0.0, 0.0], "float32"))).tolist() == [True, False]


@pytest.mark.parametrize("name", ["power", "logaddexp", "maximum", "minimum"])
def test_functions_of_two_numbers_agree_with_numpy(name):
    values = np.array([np.nan, -np.inf, -3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 2.5, 3, np.inf], "float32")
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(name, a, b), getattr(np, name)(a, b), rtol=1e-6, atol=1e-7)


def test_coefficients_are_what_the_script_fits():
    assert fit_polynomials.source() == fit_polynomials.TARGET.read_text()
