"""Each distribution three more ways: as SciPy's, as a NumPy callback, and as a custom loss."""

import numpy as np
from scipy import stats
from scipy.special import betaln, digamma, expit, gammaln, polygamma

import fastobj

HALF_LOG_TWO_PI = np.log(2 * np.pi) / 2


def name_of(loss):
    return type(loss).__name__


def is_continuous(loss):
    return hasattr(loss, "fit_spread")


def _counts(log_mean, log_dispersion):
    return stats.nbinom(np.exp(-log_dispersion), expit(-log_dispersion - log_mean))


# From the margins, without any extra zeros.
SCIPY = {
    "Normal": lambda m, s: stats.norm(m, np.exp(s)),
    "StudentT": lambda m, s, t: stats.t(2 + np.exp(t), m, np.exp(s)),
    "LogNormal": lambda m, s: stats.lognorm(np.exp(s), scale=np.exp(m)),
    "Gamma": lambda m, s: stats.gamma(np.exp(-s), scale=np.exp(m + s)),
    "Beta": lambda m, s: stats.beta(expit(m) * np.exp(-s), expit(-m) * np.exp(-s)),
    "NegativeBinomial": _counts,
    "ZeroInflatedPoisson": lambda m, t: stats.poisson(np.exp(m)),
    "ZeroInflatedNegativeBinomial": lambda m, s, t: _counts(m, s),
    "ZeroInflatedGamma": lambda m, s, t: SCIPY["Gamma"](m, s),
    "ZeroInflatedLogNormal": lambda m, s, t: stats.lognorm(np.exp(s), scale=np.exp(m)),
}


def per_row(loss, y, margins):
    """The negative log-likelihood by SciPy, in float64."""
    y, columns = np.asarray(y, float), np.asarray(margins, float).T
    frozen = SCIPY[name_of(loss)](*columns)
    log_p = np.where(y > frozen.support()[0], frozen.logpdf(y), -np.inf) if is_continuous(loss) else frozen.logpmf(y)
    if name_of(loss).startswith("ZeroInflated"):
        log_p = np.logaddexp(np.where(y == 0, columns[-1], -np.inf), log_p) - np.logaddexp(0, columns[-1])
    return -log_p


def draw(loss, margins, seed=0):
    random, columns = np.random.default_rng(seed), np.asarray(margins, float).T
    y = SCIPY[name_of(loss)](*columns).rvs(random_state=random)
    if name_of(loss).startswith("ZeroInflated"):
        y = y * (random.random(len(y)) > expit(columns[-1]))
    return np.clip(y, 1e-6, 1 - 1e-6).astype("float32") if name_of(loss) == "Beta" else y.astype("float32")


def data_for(loss, n_rows=500, seed=0):
    """Plausible margins, and labels from margins near them."""
    random, count = np.random.default_rng(seed), len(loss.outputs)
    true = [0.8, -1, -0.5][:count] + 0.5 * random.standard_normal((n_rows, count))
    return draw(loss, true, seed), (true + 0.3 * random.standard_normal(true.shape)).astype("float32")


def left_to_scipy(forecast):
    """The same frozen distribution with `loc` in another place, for which no kernel is taken."""
    if hasattr(forecast, "base"):
        return type(forecast)(left_to_scipy(forecast.base), forecast.zero_probability)
    given = {"loc": 0.0} | forecast.kwds
    shapes = [given.pop(name) for name in (forecast.dist.shapes or "").replace(",", " ").split()]
    return forecast.dist(*shapes, given.pop("loc"), **given)


def _trigamma(x):
    return polygamma(1, x)


def _normal(y, m, s):
    precision = np.exp(-2 * s)
    square = (y - m) ** 2 * precision
    return [(m - y) * precision, 1 - square], [precision, 2 * square]


def _student(y, m, s, t):
    excess, precision = np.exp(t), np.exp(-2 * s)
    df, square = 2 + excess, (y - m) ** 2 * precision
    total = df + square
    weight = (df + 1) / total
    slope = (digamma(df / 2) - digamma((df + 1) / 2) + np.log1p(square / df) + (1 - weight * square) / df) / 2
    bend = (_trigamma(df / 2) - _trigamma((df + 1) / 2)) / 4 + (1 / total - 1 / df - (1 - square) / total**2) / 2
    grad = [weight * (m - y) * precision, 1 - weight * square, excess * slope]
    return grad, [weight * precision, 2 * weight * square * df / total, excess * slope + excess**2 * bend]


def _gamma(y, m, s):
    shape, gap = np.exp(-s), np.log(y) - m
    ratio = np.exp(gap)
    spread = -shape * (digamma(shape) + s + ratio - 1 - gap)
    return [shape * (1 - ratio), spread], [shape * ratio, shape * (shape * _trigamma(shape) - 1) - spread]


def _beta(y, m, s):
    p, total = expit(m), np.exp(-s)
    a, b, step = p * total, (1 - p) * total, total * p * (1 - p)
    by_a, by_b, bend_a, bend_b = digamma(a) - np.log(y), digamma(b) - np.log1p(-y), _trigamma(a), _trigamma(b)
    mean, spread = step * (by_a - by_b), total * digamma(total) - a * by_a - b * by_b
    spread_h = a * a * bend_a + b * b * bend_b - total * total * _trigamma(total) - spread
    return [mean, spread], [(1 - 2 * p) * mean + step * step * (bend_a + bend_b), spread_h]


def _negative_binomial(y, m, s):
    mean, size = np.exp(m), np.exp(-s)
    total = mean + size
    spread = -size * (digamma(size) - digamma(size + y) + np.log1p(mean / size) + (y - mean) / total)
    bend = _trigamma(size) - _trigamma(size + y) + 1 / total - 1 / size - (y - mean) / total**2
    return [size * (mean - y) / total, spread], [mean * size * (size + y) / total**2, size * size * bend - spread]


def _inflated(y, t, loss_of_zero, grad, hess):
    prior, extra = expit(t), np.where(y == 0, expit(t + loss_of_zero), 0)
    own = 1 - extra
    hess = [own * (h - extra * g * g) for g, h in zip(grad, hess, strict=True)]
    return [own * g for g in grad] + [prior - extra], [*hess, prior * (1 - prior) - extra * own]


def _inflated_poisson(y, m, t):
    mean = np.exp(m)
    return _inflated(y, t, mean, [mean - y], [mean])


def _with_zeros(of_positive, y, m, s, t):
    is_positive, prior = y > 0, expit(t)
    grad, hess = of_positive(np.where(is_positive, y, 1), m, s)
    return [is_positive * g for g in grad] + [prior - ~is_positive], [is_positive * h for h in hess] + [
        prior * (1 - prior)
    ]


_DERIVATIVES = {
    "Normal": _normal,
    "StudentT": _student,
    "LogNormal": lambda y, m, s: _normal(np.log(y), m, s),
    "Gamma": _gamma,
    "Beta": _beta,
    "NegativeBinomial": _negative_binomial,
    "ZeroInflatedPoisson": _inflated_poisson,
    "ZeroInflatedNegativeBinomial": lambda y, m, s, t: _inflated(
        y, t, np.exp(-s) * np.log1p(np.exp(m + s)), *_negative_binomial(y, m, s)
    ),
    "ZeroInflatedGamma": lambda *call: _with_zeros(_gamma, *call),
    "ZeroInflatedLogNormal": lambda *call: _with_zeros(_DERIVATIVES["LogNormal"], *call),
}


def grad_hess(loss, y, margins):
    grad, hess = _DERIVATIVES[name_of(loss)](y, *margins.T)
    is_location = [k == 0 and name_of(loss).endswith(("Normal", "StudentT")) for k in range(len(grad))]
    hess = [h if plain else np.maximum(abs(h), abs(g)) for g, h, plain in zip(grad, hess, is_location, strict=True)]
    return np.column_stack(grad), np.column_stack(hess)


def callback(loss, predt, dtrain):
    """For rows with no weights."""
    grad, hess = grad_hess(loss, dtrain.get_label(), predt)
    factors = np.array([1 / column.mean() for column in hess.T], hess.dtype)
    grad *= factors * np.array([1, 0.25, 0.25][: len(factors)] if is_continuous(loss) else 1, hess.dtype)
    hess *= factors
    return grad, hess


@fastobj.custom_loss(outputs={"mean": "identity", "std": "log"})
def normal(y, mean, std):
    return np.log(std) + 0.5 * ((y - mean) / std) ** 2 + HALF_LOG_TWO_PI


@fastobj.custom_loss(outputs={"mean": "identity", "scale": "log", "excess_df": "log"})
def student(y, mean, scale, excess_df):
    df = 2 + excess_df
    return (
        np.log(scale) + np.log(df) / 2 + betaln(df / 2, 0.5) + (df + 1) / 2 * np.log1p(((y - mean) / scale) ** 2 / df)
    )


@fastobj.custom_loss(outputs={"mean": "log", "dispersion": "log"})
def gamma(y, mean, dispersion):
    shape = 1 / dispersion
    return gammaln(shape) + shape * (np.log(mean) + np.log(dispersion) + y / mean) - (shape - 1) * np.log(y)


@fastobj.custom_loss(outputs={"mean": "log", "dispersion": "log"}, spread=None)
def negative_binomial(y, mean, dispersion):
    size = 1 / dispersion
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return (size + y) * np.log1p(dispersion * mean) - y * (np.log(mean) + np.log(dispersion)) - ways


CUSTOM_TWINS = {"Normal": normal, "StudentT": student, "Gamma": gamma, "NegativeBinomial": negative_binomial}
