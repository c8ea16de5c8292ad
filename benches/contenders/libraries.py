"""What people would use instead. Each gives a function of no arguments, or None if it lacks the loss."""

import importlib.util
from functools import cache, partial

import numba
import numpy as np
from sklearn._loss import loss as sklearn_losses

from tests.helpers import callbacks, references

from . import by_hand

SKLEARN = {
    "SquaredError": sklearn_losses.HalfSquaredError,
    "AbsoluteError": sklearn_losses.AbsoluteError,
    "Quantile": sklearn_losses.PinballLoss,
    "Huber": sklearn_losses.HuberLoss,
    "Poisson": sklearn_losses.HalfPoissonLoss,
    "Gamma": sklearn_losses.HalfGammaLoss,
    "Tweedie": sklearn_losses.HalfTweedieLoss,
    "Logistic": sklearn_losses.HalfBinomialLoss,
    "Softmax": sklearn_losses.HalfMultinomialLoss,
}
JAXBOOST = {
    "SquaredError": "mse",
    "AsymmetricSquaredError": "asymmetric",
    "Quantile": "quantile",
    "Huber": "huber",
    "PseudoHuber": "pseudo_huber",
    "LogCosh": "log_cosh",
    "Poisson": "poisson",
    "Gamma": "gamma",
    "Tweedie": "tweedie",
    "Logistic": "binary_crossentropy",
    "Focal": "focal_loss",
    "Softmax": "softmax_cross_entropy",
    "SoftmaxFocal": "focal_multiclass",
}


def _formula(loss):
    return getattr(by_hand, references.function_of(loss).__name__, None)


def with_numpy(loss, margin, dtrain):
    formula = _formula(loss)

    def callback():
        grad, hess = formula(margin, dtrain.get_label()) if formula else callbacks.softmax(margin, dtrain)
        hess, weight = np.ones_like(grad) if np.ndim(hess) == 0 else hess, dtrain.get_weight()
        return ((grad.T * weight).T, (hess.T * weight).T) if weight.size else (grad, hess)

    return callback if formula or type(loss).__name__ == "Softmax" else None


@cache
def _kernel(formula, parallel):
    row = numba.njit(formula, error_model="numpy")

    @numba.njit(parallel=parallel, error_model="numpy")
    def kernel(margin, y, weight, grad, hess):
        for i in numba.prange(len(margin)):
            g, h = row(margin[i], y[i])
            w = np.float32(1) if weight is None else weight[i]
            grad[i], hess[i] = g * w, h * w

    return kernel


def with_prange(loss, margin, y, weight, parallel):
    """Given its labels and its outputs for free, as is scikit-learn."""
    formula = _formula(loss)
    return formula and partial(_kernel(formula, parallel), margin, y, weight, margin.copy(), margin.copy())


def with_sklearn(loss, margin, y, weight, parallel):
    cls = SKLEARN.get(type(loss).__name__)
    n_threads = numba.config.NUMBA_NUM_THREADS if parallel else 1
    return cls and partial(cls().gradient_hessian, y, margin, weight, margin.copy(), margin.copy(), n_threads)


def with_jaxboost(loss, margin, dtrain):
    name = JAXBOOST.get(type(loss).__name__)
    if name is None or importlib.util.find_spec("jaxboost") is None:
        return None
    objective = getattr(importlib.import_module("jaxboost.objective"), name)
    objective = objective(n_classes=margin.shape[1]) if margin.ndim == 2 else objective
    return partial(objective.xgb_objective, margin, dtrain)


def all_for(loss, margin, y, weight, dtrain, parallel):
    peers = {
        "NumPy": with_numpy(loss, margin, dtrain),
        "prange": with_prange(loss, margin, y, weight, parallel),
        "scikit-learn": with_sklearn(loss, margin, y, weight, parallel),
        # JAX cannot be held to one thread once it has started.
        "jaxboost": with_jaxboost(loss, margin, dtrain) if parallel else None,
    }
    return {name: peer for name, peer in peers.items() if peer}
