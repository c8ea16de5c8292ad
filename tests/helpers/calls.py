"""A call of everything that runs a kernel, at any size. The catalogue is found by looking.

`CALLS[name](n_rows)` makes the data and returns the call.
"""

from functools import partial
from itertools import cycle

import numpy as np
from scipy.special import gammaln

import fastobj
from fastobj import distributions, metrics
from fastobj._adapters.lightgbm.buffers import Margins, PairByOutput
from fastobj._model.description import describe
from tests.helpers import across_rows, callbacks, distribution_references, references, textbook
from tests.helpers.catalogue import (
    DISTRIBUTIONS,
    LOSSES,
    METRICS,
    ORDERED_LOSSES,
    ORDERED_METRICS,
    data_for,
    is_ordered,
    matrix,
    metric_data,
    weights_for,
)
from tests.helpers.ordered_references import bounds_of, labels_for

QUERY_ROWS = 100
# Rows that stand alone are repeated, since some take SciPy long to draw.
_DISTINCT_ROWS = 20_000


def ready(value):
    return value.replace(risk=False) if isinstance(value, metrics.Concordance) and value.risk is None else value


def ordered_data(value, n_rows):
    random = np.random.default_rng(0)
    scores = random.standard_normal(n_rows, "float32")
    y = labels_for(value, scores, random)
    if isinstance(value, metrics.Gini | metrics.Capture | metrics.Pearson | metrics.Spearman):
        y = np.exp(scores + random.standard_normal(n_rows, "float32"))
    if isinstance(value, fastobj.Cox | fastobj.AFT | metrics.Concordance):  # with hardly a tie
        y *= random.uniform(1, 2, n_rows).astype("float32")
    return y, scores


def _data(value, n_rows):
    if is_ordered(value):
        return ordered_data(value, n_rows)
    if isinstance(value, fastobj.Metric):
        few = metric_data(value, _DISTINCT_ROWS)
    else:
        few = (distribution_references.data_for if value in DISTRIBUTIONS else data_for)(value, _DISTINCT_ROWS)
    return [np.resize(column, (n_rows, *column.shape[1:])) for column in few]


def _on_matrix(value, like, n_rows, *, weighted=False, change=None):
    """With data that suits `like`. Two sets of scores take turns, since Cox would reuse its terms."""
    y, scores = _data(like, n_rows)
    dmatrix = fastobj.attach(matrix(y, weights_for(n_rows) if weighted else None), offset=scores / 3)
    if is_ordered(like):
        dmatrix.set_group(np.diff(np.append(np.arange(0, n_rows, QUERY_ROWS), n_rows)))
    if change:
        change(dmatrix, y)
    turns = cycle([scores, scores[::-1].copy() if isinstance(like, fastobj.Metric) else 0.99 * scores])
    return lambda: value(next(turns), dmatrix)


def _on_arrays(function, like, n_rows):
    return partial(function, *_data(like, n_rows))


def _frozen(metric, loss, n_rows):
    y, margins = _data(loss, n_rows)
    return partial(metric, y, loss.distribution(margins))


def _with_outliers(dmatrix, y):
    dmatrix.set_label(np.where(np.arange(len(y)) % 50, y, 1e6))


def _with_intervals(dmatrix, y):
    lower, upper = bounds_of(y)
    dmatrix.set_info(label_lower_bound=lower, label_upper_bound=1.5 * upper)


def _with_entries(dmatrix, y):
    fastobj.attach(dmatrix, entry=np.abs(y) / 2)


def _with_bags(dmatrix, y, size=20, shuffled=False):
    bags = np.arange(len(y)) // size
    fastobj.attach(dmatrix, bag=np.random.default_rng(0).permutation(bags) if shuffled else bags)


def _tied(metric, n_rows):
    y, scores = _data(metric, n_rows)
    return partial(metric, y, np.round(scores, 1), None, {"qid": np.arange(n_rows) // QUERY_ROWS})


def _of_bounds(n_rows):
    y, prediction = _data(metrics.MAE(), n_rows)
    return partial(metrics.Coverage(), y, np.column_stack([0.8 * prediction, 1.2 * prediction]))


def _counts(y, margin):
    """In float64, for its gammaln."""
    return gammaln(y + 1) - gammaln(y + 2) + (y + 2) * np.logaddexp(margin, 0) - y * margin


def _long_formula(y, margin):
    """Too long for one loop."""
    return sum(np.tanh((margin - y) / k) ** 2 for k in range(1, 40))


def _of_losses():
    variants = {
        **{f"LambdaRank of {name}": fastobj.LambdaRank(metric=name) for name in ("map", "pairwise")},
        **{f"AFT of {name}": fastobj.AFT(distribution=name) for name in ("logistic", "extreme")},
        "Cox by strata": fastobj.Cox(by="qid"),
        **{
            f"{type(loss).__name__} with the log link": loss.replace(link="log")
            for loss in LOSSES
            if hasattr(loss, "link")
        },
        "Quantile of three": fastobj.Quantile(alpha=(0.1, 0.5, 0.9)),
    }
    losses = {type(loss).__name__: loss for loss in LOSSES + ORDERED_LOSSES} | variants
    for name, loss in (losses | {f"distributions.{type(loss).__name__}": loss for loss in DISTRIBUTIONS}).items():
        yield name, partial(_on_matrix, loss, loss)
        yield f"{name} as a metric", partial(_on_matrix, loss.metric(), loss)
    for loss in (fastobj.SquaredError(), fastobj.Softmax(), *ORDERED_LOSSES):
        yield f"{type(loss).__name__} with weights", partial(_on_matrix, loss, loss, weighted=True)
    for loss in (fastobj.Poisson(), fastobj.Softmax()):
        yield f"{type(loss).__name__} with an offset", partial(_on_matrix, loss.with_offset("offset"), loss)
        yield f"{type(loss).__name__}.per_row", partial(_on_arrays, loss.per_row, loss)
        yield f"{type(loss).__name__}.predict", partial(_on_arrays, lambda y, m, loss=loss: loss.predict(m), loss)
    softmax, absolute, cox, aft = fastobj.Softmax(), fastobj.AbsoluteError(), fastobj.Cox(), fastobj.AFT()
    yield "Softmax.intercept", partial(_on_arrays, lambda y, margins: softmax.intercept(y), softmax)
    yield "AbsoluteError with outliers", partial(_on_matrix, absolute, absolute, change=_with_outliers)
    yield "AFT of intervals", partial(_on_matrix, aft, aft, change=_with_intervals)
    yield "Cox with late entry", partial(_on_matrix, fastobj.Cox(entry="entry"), cox, change=_with_entries)
    yield "Cox on arrays", partial(_on_arrays, lambda y, margins: cox(y, margins, np.abs(y)), cox)


def _of_metrics():
    for metric in METRICS + [*map(ready, ORDERED_METRICS)]:
        yield f"metrics.{type(metric).__name__}", partial(_on_matrix, metric, metric)
    for metric in (ready(metric) for metric in ORDERED_METRICS if metric.by is None):
        yield f"metrics.{type(metric).__name__} with weights", partial(_on_matrix, metric, metric, weighted=True)
        yield f"metrics.{type(metric).__name__} by groups", partial(_on_matrix, metric.replace(by="qid"), metric)
    for metric in (metrics.NDCG(), metrics.MAP(), metrics.MRR()):
        yield f"metrics.{type(metric).__name__} with ties", partial(_tied, metric)
    yield "metrics.Coverage of bounds", _of_bounds
    yield "metrics.Spearman on arrays", partial(_on_arrays, metrics.Spearman(), metrics.Spearman())
    for loss, metric in [(fastobj.Logistic(), metrics.LogLoss()), (fastobj.Softmax(), metrics.MultiLogLoss())]:
        yield f"metrics.{metric.name} of margins", partial(_on_matrix, loss.metric(metric), loss)
    for loss in DISTRIBUTIONS:
        for name in describe(loss).link.family.scores:
            title, metric = f"metrics.{name} of {type(loss).__name__}", getattr(metrics, name)()
            yield title, partial(_on_matrix, loss.metric(metric), loss)
            yield f"{title} as frozen", partial(_frozen, metric, loss)


def _of_grades(call, n_rows):
    random = np.random.default_rng(0)
    scores = random.standard_normal(n_rows, "float32")
    return partial(call, np.digitize(scores + random.logistic(size=n_rows), [-1, 0, 1]).astype("float32"), scores)


def _of_decisions():
    ordinal, best_f1 = fastobj.Ordinal(cuts=(-1, 0, 1)), metrics.F1(threshold="best")
    yield "metrics.F1 at the best threshold", partial(_on_matrix, best_f1, best_f1)
    yield "metrics.QuadraticKappa at the best cuts", partial(_of_grades, metrics.QuadraticKappa(cuts="best"))
    yield "Ordinal.predict", partial(_of_grades, lambda y, margins: ordinal.predict(margins))
    yield "metrics.RMSE of Ordinal", partial(_of_grades, ordinal.metric(metrics.RMSE()))


def _of_users_code():
    huber, normal, softmax = fastobj.Huber(), distributions.Normal(), fastobj.Softmax()
    made = {
        "custom_loss": (fastobj.custom_loss(references.function_of(huber))(), huber),
        "custom_loss of two outputs": (distribution_references.CUSTOM_TWINS["Normal"](), normal),
        "custom_loss of classes": (fastobj.custom_loss(link="softmax")(textbook.cross_entropy)(), softmax),
        "custom_loss in steps": (fastobj.custom_loss(hessian="abs")(_long_formula)(), huber),
        "custom_loss in float64": (fastobj.custom_loss(link="log")(_counts)(), fastobj.Poisson()),
        "custom_metric": (fastobj.custom_metric(lambda y, prediction: np.abs(prediction - y) ** 1.5)(), huber),
        "jit of a loss": (fastobj.jit(callbacks.squared_log_error), fastobj.SquaredLogError()),
        "jit of a metric": (fastobj.jit(callbacks.rmsle), fastobj.SquaredLogError()),
    }
    for name, (value, like) in made.items():
        yield name, partial(_on_matrix, value, like)


def _across_rows():
    layouts = {"": {}, ", shuffled": {"shuffled": True}, ", in one group": {"size": 2**30}}
    made = {
        "a bag's mean": (across_rows.of_the_mean(), layouts),
        "a bag's softmax": (across_rows.group_softmax(), layouts),
    }
    made["pairs"] = across_rows.pairwise(), {"": {}}
    made["running sums"] = across_rows.plackett_luce(), {"": {}}
    for name, (loss, cases) in made.items():
        for case, layout in cases.items():
            change = partial(_with_bags, **layout)
            yield f"custom_loss of {name}{case}", partial(_on_matrix, loss, fastobj.Logistic(), change=change)
    yield "a sum of losses", partial(_on_matrix, fastobj.Huber() + 4 * fastobj.AbsoluteError(), fastobj.Huber())


def _of_lightgbms_scores(shape):
    return Margins(np.asfortranarray(np.random.default_rng(0).normal(size=shape)), np.ones(1)).now


def _of_lightgbms_pair(n_rows):
    return PairByOutput(tuple(np.random.default_rng(0).random((2, n_rows, 5), np.float32))).now


def _for_lightgbm():
    yield "LightGBM's scores", _of_lightgbms_scores
    yield "LightGBM's scores of classes", lambda n_rows: _of_lightgbms_scores((n_rows, 5))
    yield "LightGBM's gradients of classes", _of_lightgbms_pair


CALLS = dict([*_of_losses(), *_of_metrics(), *_of_decisions(), *_of_users_code(), *_across_rows(), *_for_lightgbm()])
