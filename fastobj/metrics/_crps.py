"""The continuous ranked probability score of each row, E|X − y| − E|X − X'|/2, by SciPy's special functions.

With F the distribution function, that is y·(2F(y) − 1) − 2·E[X; X ≤ y] + E[min(X, X')].
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._model.zero_inflated import ZeroInflated
from . import _any_crps


class _Parts(NamedTuple):
    """The parts of the CRPS of a distribution with no location or scale."""

    below: Any  # F(y)
    mean_below: Any  # E[X; X <= y]
    mean_lesser: Any  # E[min(X, X')], which is E[X] - E|X - X'| / 2


def _normal(y: np.ndarray) -> _Parts:
    return _Parts(special.ndtr(y), -np.exp(-y * y / 2) / np.sqrt(2 * np.pi), -1 / np.sqrt(np.pi))


def _student(y: np.ndarray, df: Any) -> _Parts:
    df = np.where(df > 1, np.minimum(df, 1e8), np.nan)
    log_beta = special.betaln(0.5, df / 2)
    size = np.sqrt(df) / (df - 1)
    mean_below = -size * np.exp((1 - df) / 2 * np.log1p(y * y / df) - log_beta)
    return _Parts(special.stdtr(df, y), mean_below, -2 * size * np.exp(special.betaln(0.5, df - 0.5) - 2 * log_beta))


def _log_normal(y: np.ndarray, s: Any) -> _Parts:
    with np.errstate(divide="ignore"):
        mean, z = np.exp(s * s / 2), np.log(np.maximum(y, 0)) / s
    return _Parts(special.ndtr(z), mean * special.ndtr(z - s), mean * special.erfc(s / 2))


def _gamma(y: np.ndarray, a: Any) -> _Parts:
    y = np.maximum(y, 0)
    return _Parts(special.gammainc(a, y), a * special.gammainc(a + 1, y), a - 1 / special.beta(0.5, a))


def _beta(y: np.ndarray, a: Any, b: Any) -> _Parts:
    y, mean = np.clip(y, 0, 1), a / (a + b)
    half = special.beta(0.5, a + b) / (special.beta(0.5, a) * special.beta(0.5, b) * (a + b))
    return _Parts(special.betainc(a, b, y), mean * special.betainc(a + 1, b, y), mean - half)


def _of_counts(y: np.ndarray, cdf: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.where(y >= 0, cdf(np.floor(np.maximum(y, 0))), 0)


def _poisson(y: np.ndarray, mu: Any) -> _Parts:
    below, before = (_of_counts(at, lambda k: special.pdtr(k, mu)) for at in (y, y - 1))
    return _Parts(below, mu * before, mu * (1 - special.i0e(2 * mu) - special.i1e(2 * mu)))


def _negative_binomial(y: np.ndarray, n: Any, p: Any) -> _Parts:
    """E|X − X'| is the integral of (1 − |φ|²)/(π u²) over u = tan(t/2) > 0, with φ(t) the characteristic function.

    Its closed form needs a hypergeometric function that SciPy loses for large n. In ln u the integrand is smooth and
    falls off exponentially, so the trapezoid rule converges fast.
    """
    mean, rate, step = n * (1 - p) / p, 4 * (1 - p) / (p * p), 0.5
    unit, total = 1 / np.sqrt(1 + rate * np.maximum(n, 1)), 0.0
    for u in (unit * np.exp(log) for log in np.arange(-14, 18, step)):
        total = total - np.expm1(-n * np.log1p(rate * (u * u / (1 + u * u)))) / u
    below = _of_counts(y, lambda k: special.betainc(n, k + 1, p))
    before = _of_counts(y - 1, lambda k: special.betainc(n + 1, k + 1, p))
    return _Parts(below, mean * before, mean - total * step / (2 * np.pi))


_FAMILIES: dict[str, Callable[..., _Parts]] = {
    "norm": _normal, "t": _student, "lognorm": _log_normal, "gamma": _gamma, "beta": _beta, "poisson": _poisson,
    "nbinom": _negative_binomial,
}  # fmt: skip


def _parameters_of(frozen: Any) -> dict[str, Any]:
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return dict(zip(names, frozen.args, strict=False)) | frozen.kwds


def _with_zeros(frozen: Any, y: np.ndarray, zeros: Any) -> np.ndarray:
    """The CRPS of 0 with the probability `zeros`, and otherwise a draw from `frozen`."""
    name, given = frozen.dist.name, _parameters_of(frozen)
    shapes = {key: np.asarray(value, np.float64) for key, value in given.items()}
    location, scale = shapes.pop("loc", 0), shapes.pop("scale", 1)
    z = (y - location) / scale
    parts = _FAMILIES[name](z, **shapes)
    rest = 1 - zeros
    of_base = scale * (z * (2 * parts.below - 1) - 2 * parts.mean_below + rest * parts.mean_lesser) - zeros * location
    return zeros * np.abs(y) + rest * of_base


def scores(forecast: Any, y: np.ndarray) -> np.ndarray:
    if isinstance(forecast, ZeroInflated):
        return _with_zeros(forecast.base, y, forecast.zero_probability)
    if not hasattr(forecast, "dist"):
        raise ValueError(f"it takes one of SciPy's frozen distributions, and got {type(forecast).__name__}")
    found = _with_zeros(forecast, y, 0) if forecast.dist.name in _FAMILIES else np.full(len(y), np.nan)
    # A closed form needs a mean, which Student's t may lack.
    if (is_left := np.isnan(found) & ~np.isnan(forecast.support()[0])).any():
        integrate = _any_crps.of_counts if hasattr(forecast.dist, "pmf") else _any_crps.of_amounts
        given = {key: np.broadcast_to(value, len(y))[is_left] for key, value in _parameters_of(forecast).items()}
        found[is_left] = integrate(forecast.dist, given, y[is_left])
    return found
