"""Callbacks as people write them by hand. The benchmarks time these as "NumPy"."""

import numpy as np


def squared_error(predt, dtrain):
    return predt - dtrain.get_label(), np.ones_like(predt)


def squared_log_error(predt, dtrain):
    y = dtrain.get_label()
    predt[predt < -1] = -1 + 1e-6
    gap = np.log1p(predt) - np.log1p(y)
    return gap / (predt + 1), np.maximum((1 - gap) / np.power(predt + 1, 2), 1e-6)


def rmsle(predt, dtrain):
    y = dtrain.get_label()
    predt[predt < -1] = -1 + 1e-6
    return "rmsle_numpy", float(np.sqrt(np.sum(np.power(np.log1p(y) - np.log1p(predt), 2)) / len(y)))


def logistic(predt, dtrain):
    p = 1.0 / (1.0 + np.exp(-predt))
    return p - dtrain.get_label(), p * (1.0 - p)


def tweedie(predt, dtrain, power=1.5, shares=(0.5, 0.5)):
    mean_term, label_term = np.exp((2 - power) * predt), dtrain.get_label() * np.exp((1 - power) * predt)
    return mean_term - label_term, shares[0] * mean_term + shares[1] * label_term


def focal(predt, dtrain, gamma=2.0):
    sign = 2 * dtrain.get_label() - 1
    p = 1 / (1 + np.exp(-sign * predt))
    q, log_p = 1 - p, np.log(p)
    emphasis = q**gamma
    hess = emphasis * p * (q * (1 + 2 * gamma) - gamma * log_p * (gamma * p - q))
    return sign * emphasis * (gamma * p * log_p - q), np.abs(hess)


def softmax(predt, dtrain, absolute=False):
    """`absolute` gives the Hessian of XGBoost 3.5, so that both grow the same trees."""
    p = np.exp(predt - predt.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    hess = None if absolute else 2 * p * (1 - p)
    p[np.arange(len(p)), dtrain.get_label().astype(int)] -= 1
    return p, np.abs(p) if absolute else hess
