"""Losses as people write them, each with its twin in the catalogue or None."""

import numpy as np

import fastobj as fo


def cross_entropy(y, prediction):
    return -np.sum(y * np.log(prediction), axis=1)


def expected_cost(y, prediction, *, costs):
    return np.sum(prediction * (y @ costs), axis=1)


def rmspe(y, margin):
    return ((margin - y) / y) ** 2


def rmsle(y, margin):
    return (np.log1p(np.maximum(margin, 0)) - np.log1p(y)) ** 2


def mape(y, margin):
    return np.abs((margin - y) / y)


def smape(y, margin):
    return np.abs(margin - y) / (np.abs(margin) + np.abs(y))


def mae(y, margin):
    return np.abs(margin - y)


def root_of_square(y, margin):
    return np.sqrt((margin - y) ** 2)


def charbonnier(y, margin):
    return np.sqrt((margin - y) ** 2 + 1e-6)


def pinball(y, margin):
    return np.maximum(0.7 * (y - margin), 0.3 * (margin - y))


def huber(y, margin):
    r = np.abs(margin - y)
    return np.where(r <= 1, r**2 / 2, r - 0.5)


def pseudo_huber(y, margin):
    return np.sqrt(1 + (margin - y) ** 2) - 1


def log_cosh(y, margin):
    return np.log(np.cosh(margin - y))


def fair(y, margin):
    return np.abs(margin - y) - np.log1p(np.abs(margin - y))


def cauchy(y, margin):
    return np.log1p((margin - y) ** 2) / 2


TWINS = {
    rmspe: fo.SquaredPercentageError(),
    rmsle: fo.SquaredLogError(),
    mape: fo.AbsolutePercentageError(),
    smape: None,
    mae: fo.AbsoluteError(),
    root_of_square: fo.AbsoluteError(),
    charbonnier: None,
    pinball: fo.Quantile(alpha=0.7),
    huber: fo.Huber(),
    pseudo_huber: fo.PseudoHuber(),
    log_cosh: fo.LogCosh(),
    fair: fo.Fair(),
    cauchy: fo.Cauchy(),
}
