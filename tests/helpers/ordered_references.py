"""Independent float64 forms of the losses and metrics that sort, pair or group rows, and data for them."""

import numpy as np
import xgboost as xgb
from scipy import special, stats
from sklearn import metrics as sk

import fastobj as fo


def each_group(groups):
    return [np.flatnonzero(groups == name) for name in dict.fromkeys(groups.tolist())]


def ks(y, p, w):
    false_rate, true_rate, _ = sk.roc_curve(y, p, sample_weight=w)
    return np.abs(true_rate - false_rate).max()


def lorenz(y, p, w):
    _, steps = np.unique(-p, return_inverse=True)
    return (np.append(0, np.cumsum(np.bincount(steps, mass))) / mass.sum() for mass in (w, w * y))


def gini(y, p, w):
    def lift(scores):
        exposure, amount = lorenz(y, scores, w)
        return np.trapezoid(amount, exposure) - 0.5

    return lift(p) / lift(y)


def pearson(y, p, w):
    covariance = np.cov(y, p, aweights=w, ddof=0)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def spearman(y, p, w):
    def ranks(values):
        _, steps = np.unique(values, return_inverse=True)
        weights = np.bincount(steps, w)
        return (np.cumsum(weights) - weights / 2)[steps]

    return pearson(ranks(y), ranks(p), w)


def concordance(lower, upper, p, w):
    """For scores that are times."""
    outlives = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    pairs = outlives * np.outer(w, w)
    return (pairs * ((p[:, None] < p) + (p[:, None] == p) / 2)).sum() / pairs.sum() if pairs.any() else np.nan


def bounds_of(signed):
    return np.abs(signed), np.where(signed > 0, signed, np.inf)


def ndcg(ranked, k=None, exp_gain=True):
    gains, discounts = 2.0**ranked - 1 if exp_gain else ranked, 1 / np.log2(np.arange(len(ranked)) + 2)
    return (gains * discounts)[:k].sum() / (np.sort(gains)[::-1] * discounts)[:k].sum() if gains.any() else 1.0


def average_precision(ranked, k=None):
    precisions = ranked * np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
    return precisions[:k].sum() / min(ranked.sum(), k or np.inf) if ranked.any() else 1.0


def reciprocal_rank(ranked):
    return 1 / (np.argmax(ranked > 0) + 1) if ranked.any() else 0.0


def tied_ndcg(y, p, k, exp_gain):
    gains = 2.0**y - 1 if exp_gain else y
    return sk.ndcg_score([gains], [p], k=k) if gains.any() and len(y) > 1 else 1.0


def tied_average_precision(y, p, k):
    """From the chance that two places both have a relevant row."""
    _, ties, sizes = np.unique(-p, return_inverse=True, return_counts=True)
    relevant, size, tie = (np.repeat(column, sizes) for column in (np.bincount(ties, y), sizes, np.arange(len(sizes))))
    chance = relevant / size
    both = chance[:, None] * np.where(tie[:, None] == tie, (relevant - 1) / np.maximum(size - 1, 1), chance)
    precisions = (chance + np.tril(both, -1).sum(axis=1)) / np.arange(1, len(y) + 1)
    return precisions[:k].sum() / min(y.sum(), k or np.inf) if y.any() else 1.0


def tied_reciprocal_rank(y, p):
    if not y.any():
        return 0.0
    best = p[y > 0].max()
    n_tied, n_irrelevant = (p == best).sum(), ((p == best) & (y == 0)).sum()
    passed = np.arange(n_irrelevant + 1)
    return (stats.nhypergeom.pmf(passed, n_tied, n_irrelevant, 1) / ((p > best).sum() + passed + 1)).sum()


def metric_of_a_group(metric, y, p, w):
    varies = np.ptp(y[w > 0]) > 0
    both_vary = varies and np.ptp(p[w > 0]) > 0
    return {
        "AUC": lambda: sk.roc_auc_score(y, p, sample_weight=w) if varies else np.nan,
        "AveragePrecision": lambda: sk.average_precision_score(y, p, sample_weight=w) if y.any() else np.nan,
        "KS": lambda: ks(y, p, w) if varies else np.nan,
        "Gini": lambda: gini(y, p, w) if varies else np.nan,
        "Capture": lambda: np.interp(metric.top, *lorenz(y, p, w)) if y.any() else np.nan,
        "Pearson": lambda: pearson(y, p, w) if both_vary else np.nan,
        "Spearman": lambda: spearman(y, p, w) if both_vary else np.nan,
        "NDCG": lambda: tied_ndcg(y, p, metric.k, metric.exp_gain),
        "MAP": lambda: tied_average_precision(y, p, metric.k),
        "MRR": lambda: tied_reciprocal_rank(y, p),
        "Concordance": lambda: concordance(*bounds_of(y), -p if metric.risk else p, w),
    }[type(metric).__name__]()


def metric_value(metric, y, p, w=None, groups=None, group_weights=None):
    y, p, w = (np.asarray(column, float) for column in (y, p, np.ones(len(y)) if w is None else w))
    parts = [slice(None)] if metric.by is None else each_group(groups)
    values = np.array([metric_of_a_group(metric, y[rows], p[rows], w[rows]) for rows in parts])
    if group_weights is None:
        of_queries = type(metric).__name__ in ("NDCG", "MAP", "MRR")
        group_weights = np.array([w[rows].mean() if of_queries else 1 for rows in parts])
    return np.average(values[values == values], weights=group_weights[values == values])


def cox(y, m, w, efron, entries=-np.inf):
    total = 0.0
    for time in np.unique(y[(y > 0) & (w > 0)]):
        dead, risks = (y == time) & (w > 0), w * np.exp(m)
        shares = 1 - efron * np.arange(dead.sum()) / dead.sum()
        at_risk = risks[(entries < time) & (np.abs(y) >= time) & ~dead].sum() + shares * risks[dead].sum()
        total += w[dead].mean() * np.log(at_risk).sum() - (w * m)[dead].sum()
    return total


DISTRIBUTIONS = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def aft(loss, lower, upper, m):
    """Each row's loss."""
    standard = DISTRIBUTIONS[loss.distribution]
    with np.errstate(all="ignore"):
        a, b = (np.log(lower) - m) / loss.scale, (np.log(upper) - m) / loss.scale
        above = standard.logsf(a) + np.log(-np.expm1(standard.logsf(b) - standard.logsf(a)))
        below = standard.logcdf(b) + np.log(-np.expm1(standard.logcdf(a) - standard.logcdf(b)))
        return -np.where(lower == upper, standard.logpdf(a) - np.log(loss.scale * lower), np.where(a > 0, above, below))


def total_loss(loss, y, m, w, groups):
    """The sum whose derivatives are the gradient."""
    if isinstance(loss, fo.AFT):
        return (w * aft(loss, *bounds_of(y), m)).sum()
    of_a_group = {
        fo.Cox: lambda y, m, w: cox(y, m, w, loss.ties == "efron"),
        fo.GroupSoftmax: lambda y, m, w: -(w * y * special.log_softmax(m)).sum(),
        fo.GroupSquaredError: lambda y, m, w: (w * (m - y - np.average(m - y, weights=w)) ** 2).sum() / 2,
    }[type(loss)]
    return sum(of_a_group(y[rows], m[rows], w[rows]) for rows in ([...] if loss.by is None else each_group(groups)))


def lambdas(loss, y, m):
    """One query's gradient and Hessian, pair by pair, swapping the two rows to see what the metric does."""
    order, (grad, hess), pulls = np.argsort(-m, kind="stable"), np.zeros((2, len(y))), 0.0
    ranked, discounts = y[order], 1 / np.log2(np.arange(len(y)) + 2)
    gains = 2.0**ranked - 1 if loss.exp_gain else ranked
    ideal = (np.sort(gains)[::-1] * discounts)[: loss.k].sum()
    for i in range(min(loss.k or len(y), len(y))):
        for j in (j for j in range(i + 1, len(y)) if ranked[i] != ranked[j]):
            if loss.to_dict()["metric"] == "map":
                swapped = ranked.copy()
                swapped[[i, j]] = ranked[[j, i]]
                change = abs(average_precision(swapped) - average_precision(ranked))
            else:
                change = (
                    1
                    if loss.to_dict()["metric"] == "pairwise"
                    else abs(gains[i] - gains[j]) * (discounts[i] - discounts[j]) / ideal
                )
            better, worse = order[[i, j]] if ranked[i] > ranked[j] else order[[j, i]]
            change /= abs(m[better] - m[worse]) + 0.01 if np.ptp(m) else 1
            wrong = special.expit(m[worse] - m[better])
            grad[[better, worse]] += -wrong * change, wrong * change
            hess[[better, worse]] += 2 * wrong * special.expit(m[better] - m[worse]) * change
            pulls += 2 * wrong * change
    return np.array([grad, hess]) * (np.log1p(pulls) / np.log(2) / pulls if pulls else 1)


def labels_for(value, signal, random):
    """Labels that follow a signal, with ties."""
    noisy, name = signal + random.normal(size=len(signal)), type(value).__name__
    if name in ("Cox", "AFT", "Concordance"):
        times = np.ceil(4 * np.exp(-noisy if name == "Cox" else noisy)) / 4
        return (times * random.choice([-1, 1], len(signal), p=[0.3, 0.7])).astype("float32")
    is_binary = (
        name in ("AUC", "AveragePrecision", "KS", "MAP", "GroupSoftmax") or value.to_dict().get("metric") == "map"
    )
    return np.digitize(noisy, [0.5] if is_binary else [0, 1, 2]).astype("float32")


def problem(value, sizes=(1, 2, 5, 17, 40, 1, 16, 33), seed=0, tied=True):
    """Labels, scores, weights and sorted query ids."""
    random = np.random.default_rng(seed)
    scores = random.standard_normal(sum(sizes), "float32")
    y, weights = labels_for(value, scores, random), random.uniform(0.5, 2, len(scores)).astype("float32")
    return y, np.round(scores, 1) if tied else scores, weights, np.repeat(np.arange(len(sizes)), sizes)


def grouped_matrix(y, qid, weight=None, X=None):
    return xgb.DMatrix(np.zeros((len(y), 1), "float32") if X is None else X, y, qid=qid, weight=weight)
