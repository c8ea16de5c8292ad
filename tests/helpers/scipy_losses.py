"""Some of SciPy's families, as a user would write their likelihoods."""

import numpy as np
from scipy.special import gammaln

import fastobj


@fastobj.custom_loss(outputs={"loc": "identity", "scale": "log"}, distribution="gumbel_r")
def gumbel(y, loc, scale):
    z = (y - loc) / scale
    return np.log(scale) + z + np.exp(-z)


@fastobj.custom_loss(outputs={"scale": "log", "c": "log"}, distribution="weibull_min")
def weibull(y, scale, c):
    return (y / scale) ** c - c * np.log(y / scale) - np.log(c)


@fastobj.custom_loss(outputs={"n": "log", "p": "logit"}, distribution="nbinom")
def negative_binomial(y, n, p):
    return gammaln(n) - gammaln(y + n) - n * np.log(p) - y * np.log1p(-p)


@fastobj.custom_loss(outputs={"scale": "log", "c": "log"}, distribution="fisk")
def log_logistic(y, scale, c):
    z = c * np.log(y / scale)
    return 2 * np.logaddexp(0, z) - z - np.log(c)
