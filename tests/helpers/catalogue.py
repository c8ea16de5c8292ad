"""Every loss and metric, found by looking, and random data that each accepts."""

import numpy as np
import xgboost as xgb

import fastobj
from fastobj._data.rows import Bounds
from fastobj._model import links
from fastobj._model.description import describe

# Without cuts, a row's loss would depend on the other rows.
_GIVEN = {fastobj.Ordinal: {"cuts": (-1.5, 0.25, 1.0)}}
EVERY_LOSS = [
    cls(**_GIVEN.get(cls, {}))
    for cls in (getattr(fastobj, name) for name in fastobj.__all__ if not name.startswith("XGB"))
    if isinstance(cls, type) and issubclass(cls, fastobj.Loss) and cls is not fastobj.Loss
]
EVERY_METRIC = [getattr(fastobj.metrics, name)() for name in fastobj.metrics.__all__]


def is_ordered(value):
    """Whether it sorts, pairs or groups rows, or takes times. Those have a battery of their own."""
    return describe(value).grouping is not None or describe(value).bounds is not Bounds.NEVER


LOSSES = [loss for loss in EVERY_LOSS if not is_ordered(loss)]
METRICS = [metric for metric in EVERY_METRIC if not (is_ordered(metric) or describe(metric).takes_forecast)]
DISTRIBUTIONS = [getattr(fastobj.distributions, name)() for name in fastobj.distributions.__all__]
ORDERED_LOSSES = [loss for loss in EVERY_LOSS if is_ordered(loss)]
ORDERED_METRICS = [metric for metric in EVERY_METRIC if is_ordered(metric)]
VARIANTS = [
    fastobj.SquaredLogError(hessian="exact"),
    *(loss.replace(link="log") for loss in LOSSES if hasattr(loss, "link")),
    fastobj.AsymmetricSquaredError(over=3, under=0.5),
    fastobj.Expectile(alpha=0.8),
    fastobj.Quantile(alpha=0.9),
    fastobj.Quantile(alpha=(0.1, 0.5, 0.9)),
    *(cls(delta=0.4) for cls in (fastobj.Huber, fastobj.PseudoHuber, fastobj.LogCosh, fastobj.Fair, fastobj.Cauchy)),
    fastobj.Linex(a=-0.7),
    fastobj.Tweedie(power=1.2),
    fastobj.NegativeBinomial(dispersion=0.3),
    fastobj.Logistic(scale_pos_weight=4),
    fastobj.Focal(gamma=0.5, alpha=0.25),
    fastobj.Softmax(class_weight=(1, 2, 0.5, 3), smoothing=0.1),
    fastobj.SoftmaxFocal(gamma=0.5, class_weight=(1, 2, 0.5, 3)),
]


def is_multiclass(loss):
    return describe(loss).link.task is links.Task.MULTICLASS


def data_for(loss, n_rows=500, seed=0, n_classes=4):
    """Labels from the loss's declared range, and plausible margins."""
    random, allowed = np.random.default_rng(seed), describe(loss).labels
    if cuts := getattr(loss, "cuts", None):
        n_classes = len(cuts) + 1
    shape = (n_rows, n_classes) if is_multiclass(loss) else (n_rows, *np.shape(getattr(loss, "alpha", None)))
    margin = random.standard_normal(shape, "float32") * 1.5
    if allowed.whole:
        y = random.integers(0, n_classes if describe(loss).link.task.counts_classes else 2, n_rows)
    elif allowed.high == 1:
        y = np.clip(random.uniform(-1, 2, n_rows), 0, 1)
    elif allowed.low == -np.inf and getattr(loss, "link", None) == "log":
        y = random.uniform(0.2, 4, n_rows)
    elif allowed.low == -np.inf:
        y = random.choice([-1, 1], n_rows, p=[0.3, 0.7]) * random.uniform(0.2, 4, n_rows)
    else:
        y = random.gamma(2, 1.5, n_rows) * (random.random(n_rows) > 0.2 * allowed.holds(0))
        margin = np.abs(margin) - 0.5 if describe(loss).link.is_identity else margin
    return y.astype("float32"), margin


def metric_data(metric, n_rows=500, seed=0, n_classes=4):
    random = np.random.default_rng(seed)
    if describe(metric).needs_classes:
        y, p = random.integers(0, n_classes, n_rows), random.dirichlet(np.ones(n_classes), n_rows)
    elif describe(metric).predictions.high == 1:
        p = random.random(n_rows)
        y = random.random(n_rows) < p
    else:
        y = random.gamma(2, 1.5, n_rows) + 0.1
        p = y * random.lognormal(0, 0.3, n_rows)
    return y.astype("float32"), p.astype("float32")


def weights_for(n_rows):
    return np.random.default_rng(1).uniform(0.5, 2, n_rows).astype("float32")


def matrix(y, weight=None):
    """A DMatrix for tests that grow no trees."""
    return xgb.DMatrix(np.zeros((len(y), 1), "float32"), y, weight=weight)
