"""Metrics on arrays as users hold them, each beside scikit-learn's."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn import metrics as theirs

from fastobj import metrics


def _amounts(random, shape):
    y = np.exp(random.normal(size=shape))
    return y, y * np.exp(random.normal(size=shape) / 3)


def _chances(random, n_rows):
    chances = expit(random.normal(size=n_rows))
    return (random.random(n_rows) < chances).astype(int), chances


def _classes(random, n_rows):
    chances = softmax(random.normal(size=(n_rows, 12)), axis=1)
    return (chances + random.random(chances.shape)).argmax(axis=1), chances


def _decisions(random, n_rows):
    y, chances = _classes(random, n_rows)
    return y, chances.argmax(axis=1)


# Each has its title, ours, scikit-learn's, and what makes their arguments from a generator and the number of rows.
ON_ARRAYS = {
    "rmse": ("`RMSE`, float64", metrics.RMSE(), theirs.root_mean_squared_error, _amounts),
    "mae": (
        "`MAE`, pandas", metrics.MAE(), theirs.mean_absolute_error,
        lambda random, n_rows: [*map(pd.Series, _amounts(random, n_rows))],
    ),
    "r2": ("`R2`, 6 targets", metrics.R2(), theirs.r2_score, lambda random, n_rows: _amounts(random, (n_rows, 6))),
    "pinball": (
        "`Pinball`, weighted", metrics.Pinball(alpha=0.9),
        lambda y, prediction, weight: theirs.mean_pinball_loss(y, prediction, sample_weight=weight, alpha=0.9),
        lambda random, n_rows: (*_amounts(random, n_rows), random.random(n_rows)),
    ),
    "log_loss": ("`LogLoss`", metrics.LogLoss(), theirs.log_loss, _chances),
    "auc": ("`AUC`", metrics.AUC(), theirs.roc_auc_score, _chances),
    "classes": ("`MultiLogLoss`, 12 classes", metrics.MultiLogLoss(), theirs.log_loss, _classes),
    "f1": ("`F1`, 12 classes", metrics.F1(), partial(theirs.f1_score, average="macro"), _decisions),
}  # fmt: skip
