"""The functions from `scipy.special`: their bounds, their derivatives, and `jit`."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastobj
from fastobj._graph.operations import FROM_SCIPY, OPERATIONS
from fastobj_kernels.math.special import BOUNDS
from tests.helpers.catalogue import matrix
from tests.kernels.test_vector_math import SPECIAL, compiled

pytestmark = [pytest.mark.any_xgboost, pytest.mark.platform]

OF_TWO = ("betaln", "xlogy")
OF_ONE = [name for name in BOUNDS if name not in OF_TWO]
EDGES = np.array([*SPECIAL, 0.5, 2, 3, 4, 4.5, 10, 10.5])


def polygamma(order, x):
    """Below zero SciPy's loses digits beside a pole, and takes a step for each unit."""
    t = np.pi * (x - np.rint(x))
    cosecant, cosine = np.where(t == 0, np.nan, np.pi / np.sin(t)), np.sin(np.pi / 2 - np.abs(t))
    poles = [-cosecant * cosine, cosecant**2, -2 * cosecant**3 * cosine][order]
    reflected = poles + (-1) ** order * special.polygamma(order, np.abs(x) + 1)
    return np.where(x < 0, reflected, special.polygamma(order, np.where(x < 0, 1, x)))


REFERENCES = {
    "log_ndtr_slope": lambda x: np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)),
    "digamma": lambda x: polygamma(0, x),
    "trigamma": lambda x: polygamma(1, x),
    "tetragamma": lambda x: polygamma(2, x),
}


def exactly(name, *arguments):
    with np.errstate(all="ignore"):
        return (REFERENCES.get(name) or getattr(special, name))(*(x.astype("float64") for x in arguments))


def errors(result, exact, least_size):
    """In ULP. Results that are not finite must be equal."""
    with np.errstate(all="ignore"):
        rounded = exact.astype("float32")
        # Within its bound of overflowing, a result may do either.
        finite, clear = np.abs(exact) < 3.4e38, ~(np.abs(exact) < 3.41e38)
        assert_array_equal(result[clear], rounded[clear])
        size = np.maximum(np.abs(rounded), np.float32(least_size))
        return np.where(finite, np.abs(result - exact) / np.spacing(size), 0)


def require_within_bound(name, x):
    ulp, least_size, negative_ulp = BOUNDS[name]
    if name in ("trigamma", "tetragamma"):  # no public function is these, and at a pole either sign will do
        x = x[~((x <= 0) & (x == np.rint(x)))]
    reflected = (x < 0) & (negative_ulp is not None)
    for part, bound, size in ((x[~reflected], ulp, least_size), (x[reflected], negative_ulp or 0, 1)):
        found = errors(compiled(name, part), exactly(name, part), size)
        assert found.max(initial=0) <= bound, part[found.argmax()]


@pytest.mark.parametrize("name", OF_ONE)
def test_float32_error_is_within_the_stated_bound(name, request):
    assert f"within {BOUNDS[name].ulp:g} ULP" in OPERATIONS[name].emit.__doc__
    require_within_bound(name, np.array([*EDGES, *-EDGES, *np.linspace(-15, 15, 200_001)], "float32"))
    for start in range(8191) if request.config.getoption("--every-float", False) else [0]:
        require_within_bound(name, np.arange(start, 2**32, 8191).astype("uint32").view("float32"))


@pytest.mark.parametrize("name", OF_ONE)
def test_float64_keeps_its_precision(name):
    x = 10 ** np.random.default_rng(0).uniform(-20, 3, 50_000)
    x = np.concatenate([x, -x])
    # SciPy's own tails lose x^2 ULP.
    atol = 2e-14 if BOUNDS[name].negative_ulp else 1e-300
    assert_allclose(compiled(name, x), exactly(name, x), rtol=5e-13, atol=atol)


def test_functions_of_two_numbers_keep_their_bounds():
    random = np.random.default_rng(0)
    a, b = np.hstack([10 ** random.uniform(-12, 12, (2, 1500)), random.uniform(0, 12, (2, 1500))]).astype("float32")
    with mpmath.workdps(50):  # SciPy's cancels where the sizes differ
        exact = np.array([float(mpmath.log(mpmath.beta(x, y))) for x, y in zip(a.tolist(), b.tolist(), strict=True)])
    assert errors(compiled("betaln", a, b), exact, 1).max() <= BOUNDS["betaln"].ulp
    assert_allclose(compiled("betaln", a.astype(float), b.astype(float)), exact, rtol=1e-14, atol=1e-14)
    assert errors(compiled("xlogy", a, b), exactly("xlogy", a, b), 0).max() <= BOUNDS["xlogy"].ulp


def test_functions_of_two_numbers_agree_with_scipy_at_the_edges():
    values = np.array([np.nan, -2.25, -0.3, 0, 0.5, 1, 7, np.inf], "float32")
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    assert_allclose(compiled("xlogy", a, b), exactly("xlogy", a, b), rtol=1e-6)
    defined = ((a > 0) & (b > 0)) | (np.isfinite(a + b) & (a + b != 0)) | (np.isnan(a + b) & (a != 0) & (b != 0))
    a, b = a[defined], b[defined]
    assert_allclose(compiled("betaln", a, b), exactly("betaln", a, b), rtol=1e-5, atol=1e-6)


IN_MPMATH = {
    "log_expit": lambda x: -mpmath.log1p(mpmath.exp(-x)),
    "logit": lambda x: mpmath.log(x / (1 - x)),
    "xlogy": lambda a, b: a * mpmath.log(b),
    "gammaln": lambda x: mpmath.log(abs(mpmath.gamma(x))),
    "digamma": mpmath.digamma,
    "betaln": lambda a, b: mpmath.log(mpmath.beta(a, b)),
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "ndtr": mpmath.ncdf,
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)),
}
POINTS = {"logit": [0.01, 0.3, 0.9], "log_ndtr": [-3000, -40, -9.1, -8.9, -1, 0, 4], "betaln": [0.1, 2, 30, 300]}


@pytest.mark.parametrize("name", IN_MPMATH)
def test_both_derivatives(name):
    def applied(function, x):
        return function(x, 2 + x / 2) if name in OF_TWO else function(x)

    loss = fastobj.custom_loss(hessian="exact")(lambda y, margin: applied(getattr(special, name), margin))()
    x = np.array(POINTS.get(name, [-2.3, -0.4, 0.2, 1, 3.7][2 * (name in OF_TWO) :]), "float32")
    for order, found in enumerate(loss.grad_hess(np.zeros(len(x)), x), start=1):
        with mpmath.workdps(40):
            exact = [float(mpmath.diff(lambda t: applied(IN_MPMATH[name], t), float(at), order)) for at in x]
        assert_allclose(found, exact, rtol=1e-4)


def test_the_slope_of_betaln_does_not_cancel():
    loss = fastobj.custom_loss(hessian="exact")(lambda y, margin: special.betaln(np.exp(margin), y))()
    assert_allclose(loss.grad_hess([2.5, 2.5], [14, 25])[0], -2.5, rtol=1e-5)


def test_a_tail_that_is_spelt_plainly_stays_finite():
    loss = fastobj.custom_loss(lambda y, margin: -np.log(1 - special.ndtr(margin - y)))()
    assert loss.value([0], [30]) == pytest.approx(-special.log_ndtr(-30))


def test_parameters_go_through_them_too():
    loss = fastobj.custom_loss(lambda y, margin, *, df=5.0: special.gammaln(df) * (y - margin) ** 2)()
    assert loss.value([0], [1]) == pytest.approx(np.log(24))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_jit_fuses_them_all(dtype, recwarn):
    def callback(predt, dtrain):
        p, y = predt.astype(dtype), dtrain.get_label()
        return sum(getattr(special, name)(*(p, y)[: 1 + (name in OF_TWO)]) for name in FROM_SCIPY), p

    y, predt = np.random.default_rng(0).uniform(0.05, 0.95, (2, 3000)).astype("float32")
    found, expected = (function(predt, matrix(y))[0] for function in (fastobj.jit(callback), callback))
    assert found.dtype == expected.dtype and not recwarn
    assert_allclose(found, expected, atol=1e-5 if dtype == "float32" else 1e-13)
