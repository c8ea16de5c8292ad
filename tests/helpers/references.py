"""Every loss and its Hessian, written independently in NumPy.

The losses have the signature that `custom_loss` asks for, so they also test and benchmark that.
"""

import numpy as np
import xgboost
from scipy.special import expit, log_softmax

from fastobj._model.description import describe

XGBOOST = tuple(int(part) for part in xgboost.__version__.split(".")[:2])
KINKED = ("AbsoluteError", "AbsolutePercentageError", "Quantile")


def _amount(margin, link):
    return np.exp(margin) if link == "log" else margin


def squared_error(y, margin):
    return (margin - y) ** 2 / 2


def squared_log_error(y, margin, *, hessian="scaled", link=None):
    prediction = np.exp(margin) if link == "log" else np.maximum(margin, -1 + 1e-6)
    return (np.log1p(prediction) - np.log1p(y)) ** 2 / 2


def asymmetric_squared_error(y, margin, *, over=1.0, under=1.0):
    return np.where(margin > y, over, under) * squared_error(y, margin)


def expectile(y, margin, *, alpha=0.5):
    return asymmetric_squared_error(y, margin, over=1 - alpha, under=alpha)


def squared_percentage_error(y, margin, *, link=None):
    return ((_amount(margin, link) - y) / y) ** 2 / 2


def absolute_error(y, margin, *, link=None):
    return np.abs(_amount(margin, link) - y)


def quantile(y, margin, *, alpha=0.5, fit_shift=True, link=None):
    margin = _amount(margin, link)
    if isinstance(alpha, tuple):
        y, alpha = y[:, None], np.array(alpha)
    return np.maximum((1 - alpha) * (margin - y), alpha * (y - margin))


def absolute_percentage_error(y, margin, *, link=None):
    return np.abs((_amount(margin, link) - y) / y)


def huber(y, margin, *, delta=1.0):
    r = np.abs(margin - y)
    return np.where(r <= delta, r**2 / 2, delta * (r - delta / 2))


def pseudo_huber(y, margin, *, delta=1.0):
    return delta**2 * (np.sqrt(1 + ((margin - y) / delta) ** 2) - 1)


def log_cosh(y, margin, *, delta=1.0):
    return delta**2 * np.log(np.cosh((margin - y) / delta))


def fair(y, margin, *, delta=1.0):
    x = np.abs(margin - y) / delta
    return delta**2 * (x - np.log1p(x))


def cauchy(y, margin, *, delta=1.0):
    return delta**2 / 2 * np.log1p(((margin - y) / delta) ** 2)


def linex(y, margin, *, a=1.0):
    x = a * (margin - y)
    return (np.exp(x) - x - 1) / a**2


def _y_log_y(y):
    return y * np.log(np.where(y > 0, y, 1))


def poisson(y, margin):
    return _y_log_y(y) - y * margin - y + np.exp(margin)


def gamma(y, margin):
    return y * np.exp(-margin) - 1 - np.log(y) + margin


def tweedie(y, margin, *, power=1.5):
    one, two = 1 - power, 2 - power
    return y**two / (one * two) - y * np.exp(one * margin) / one + np.exp(two * margin) / two


def negative_binomial(y, margin, *, dispersion=1.0):
    spread = np.log1p(dispersion * y) - np.log1p(dispersion * np.exp(margin))
    return _y_log_y(y) - y * margin - (y + 1 / dispersion) * spread


def logistic(y, margin, *, scale_pos_weight=1.0):
    return np.where(y == 1, scale_pos_weight, 1) * (np.logaddexp(0, margin) - y * margin)


def focal(y, margin, *, gamma=2.0, alpha=None):
    p = expit(margin)
    own = np.where(y == 1, p, 1 - p)
    balance = 1 if alpha is None else np.where(y == 1, alpha, 1 - alpha)
    return -balance * (1 - own) ** gamma * np.log(own)


def _by_class(y, margin, class_weight):
    own = np.arange(margin.shape[1]) == y[:, None]
    return own, 1 if class_weight is None else own @ np.array(class_weight)


def softmax(y, margin, *, n_classes=None, class_weight=None, smoothing=0.0):
    own, weight = _by_class(y, margin, class_weight)
    return -weight * (((1 - smoothing) * own + smoothing / margin.shape[1]) * log_softmax(margin, axis=1)).sum(axis=1)


def softmax_focal(y, margin, *, n_classes=None, class_weight=None, gamma=2.0):
    own, weight = _by_class(y, margin, class_weight)
    log_p = log_softmax(margin, axis=1)[own]
    return -weight * (-np.expm1(log_p)) ** gamma * log_p


def ordinal(y, margin, *, cuts, n_classes=None, fit_cuts=False):
    """The difference of two chances, each taken in the tail in which it keeps its digits."""
    is_grade = [y == grade for grade in range(len(cuts) + 1)]
    lower, upper = np.select(is_grade[1:], cuts, -np.inf) - margin, np.select(is_grade[:-1], cuts, np.inf) - margin
    return -np.log(np.where(lower + upper > 0, expit(-lower) - expit(-upper), expit(upper) - expit(lower)))


def function_of(loss):
    """The function above that is named after the loss's class."""
    return globals()["".join("_" * c.isupper() + c.lower() for c in type(loss).__name__)[1:]]


def per_row(loss, y, margin):
    return function_of(loss)(np.asarray(y, float), np.asarray(margin, float), **describe(loss).parameters)


def differences(loss, y, margin, step=1e-4):
    """The first and second derivatives in each margin, from float64 differences."""
    margin = margin.astype(float)
    first, second = np.empty_like(margin), np.empty_like(margin)
    for column in [...] if margin.ndim == 1 else [(slice(None), k) for k in range(margin.shape[1])]:
        shift = np.zeros_like(margin)
        shift[column] = step
        values = [per_row(loss, y, margin + k * shift) for k in (-1, 0, 1)]
        below, here, above = (v[column] if v.ndim == 2 else v for v in values)
        first[column], second[column] = (above - below) / (2 * step), (above - 2 * here + below) / step**2
    return first, second


def hessian(loss, y, margin):
    """What the loss is meant to give XGBoost, before the factor c."""
    g, exact = differences(loss, y, margin)
    m, y = margin.astype(float), y.astype(float)[:, None] if margin.ndim > y.ndim else y.astype(float)
    r, mu, newer = m - y, np.exp(m), XGBOOST >= (3, 5)

    def spread(residual):
        return np.sqrt(np.abs(residual)).mean(axis=0) ** 2

    match type(loss).__name__:
        case "SquaredLogError" if loss.link == "log":
            return expit(m) * np.maximum(expit(m), y / (1 + y))
        case "SquaredLogError" if loss.hessian == "scaled":
            return np.maximum(1, np.log1p(m) - np.log1p(y)) / (1 + m) ** 2
        case "SquaredLogError":
            return np.maximum(exact, 1e-6)
        case "AbsoluteError" | "AbsolutePercentageError" if loss.link == "log":
            return np.abs(g) / (np.abs(m - np.log(y)) + 0.3 * spread(m - np.log(y)))
        case "SquaredPercentageError" if loss.link == "log":
            return g / (m - np.log(y))
        case "Quantile" if loss.link == "log":
            least_slope = min(3 * np.sqrt(loss.alpha * (1 - loss.alpha)), 0.5)
            return np.maximum(np.abs(g), least_slope * mu) / (np.abs(m - np.log(y)) + 0.3 * spread(m - np.log(y)))
        case "AbsoluteError":
            return 1 / (np.abs(r) + 0.3 * spread(r))
        case "Quantile":
            alpha = np.array(loss.alpha)
            least_slope = np.minimum(3 * np.sqrt(alpha * (1 - alpha)), 0.5)
            return np.maximum(np.abs(g), least_slope) / (np.abs(r) + 0.3 * spread(r))
        case "AbsolutePercentageError":
            return 1 / (y**2 * (np.abs(r / y) + 0.3 * spread(r / y)))
        case "Huber" | "PseudoHuber" | "LogCosh" | "Fair" | "Cauchy":
            return np.minimum(g / r, loss.delta / (0.1 * spread(r)))
        case "Linex":
            return np.maximum(g / r, exact)
        case "Poisson":
            return (2 * mu + y) / 3 if newer else mu * np.exp(0.7)
        case "Gamma" if newer:
            return (1 + 2 * y / mu) / 3
        case "Tweedie" if newer:
            return mu ** (1 - loss.power) * ((3 - loss.power) * mu + loss.power * y) / 3
        case "NegativeBinomial":
            return (mu + y) / (2 * (1 + loss.dispersion * mu))
        case "Focal":
            return np.abs(exact)
        case "Softmax" | "SoftmaxFocal" if newer and not getattr(loss, "smoothing", 0):
            p = np.exp(log_softmax(m, axis=1))
            emphasis = g / (p - (np.arange(m.shape[1]) == y))
            return np.abs(np.abs(g) + exact - emphasis * p * (1 - p))
        case "Softmax" | "SoftmaxFocal":
            return 2 * np.abs(exact)
        case "SquaredError" | "AsymmetricSquaredError" | "Expectile" | "SquaredPercentageError" | "Logistic":
            return exact
        case "Gamma" | "Tweedie" | "Ordinal":
            return exact
    raise NotImplementedError(f"say here what the Hessian of {loss} is")


def mean_hessian_in_training(loss):
    """The range into which the factor c brings the mean Hessian, or None for a loss that has no factor."""
    name = type(loss).__name__
    if name == "SquaredLogError" and loss.link == "log":
        return 0.25, np.inf
    if name in (*KINKED, "SquaredPercentageError") or (name == "SquaredLogError" and loss.hessian == "scaled"):
        return 1, 1
    return (0.05, np.inf) if name in ("Huber", "PseudoHuber", "LogCosh", "Fair", "Cauchy", "Linex") else None
