"""Each loss's gradient and Hessian at its default parameters, as one would write them by hand.

They run unchanged on NumPy arrays and, as the obvious Numba kernel, on single numbers.
"""

import numpy as np


def squared_error(m, y):
    return m - y, 1.0


def squared_log_error(m, y):
    m = np.maximum(m, -1 + 1e-6)
    gap = np.log1p(m) - np.log1p(y)
    return gap / (1 + m), np.maximum((1 - gap) / (1 + m) ** 2, 1e-6)


def asymmetric_squared_error(m, y):
    k = np.float32(1) + np.float32(2) * (m > y)
    return k * (m - y), k


expectile = asymmetric_squared_error


def squared_percentage_error(m, y):
    h = 1 / (y * y)
    return (m - y) * h, h


def absolute_error(m, y):
    return np.sign(m - y), 1.0


def quantile(m, y):
    return (m > y) - np.float32(0.5), 1.0


def absolute_percentage_error(m, y):
    return np.sign(m - y) / np.abs(y), 1.0


def huber(m, y):
    return np.minimum(np.maximum(m - y, -1), 1), 1.0


def pseudo_huber(m, y):
    r = m - y
    h = 1 / np.sqrt(1 + r * r)
    return r * h, h


def log_cosh(m, y):
    g = np.tanh(m - y)
    return g, 1 - g * g


def fair(m, y):
    r = m - y
    h = 1 / (1 + np.abs(r))
    return r * h, h


def cauchy(m, y):
    r = m - y
    h = 1 / (1 + r * r)
    return r * h, h


def linex(m, y):
    h = np.exp(m - y)
    return h - 1, h


def poisson(m, y):
    mu = np.exp(m)
    return mu - y, mu


def gamma(m, y):
    h = y * np.exp(-m)
    return 1 - h, h


def tweedie(m, y):
    mean_term, label_term = np.exp(0.5 * m), y * np.exp(-0.5 * m)
    return mean_term - label_term, 0.5 * (mean_term + label_term)


def negative_binomial(m, y):
    mu = np.exp(m)
    return (mu - y) / (1 + mu), mu * (1 + y) / (1 + mu) ** 2


def logistic(m, y):
    p = 1 / (1 + np.exp(-m))
    return p - y, p * (1 - p)


def focal(m, y):
    sign = 2 * y - 1
    p = 1 / (1 + np.exp(-sign * m))
    q, log_p = 1 - p, np.log(p)
    return sign * q**2 * (2 * p * log_p - q), np.abs(q**2 * p * (5 * q - 2 * log_p * (2 * p - q)))
