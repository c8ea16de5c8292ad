"""The quickest usual form of each metric that sorts or groups rows, as a function of (y, score, qid)."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics as sk


def gini(y, score, qid):
    def lift(ranking):
        amounts = np.cumsum(y[np.argsort(-ranking)], dtype=float)
        return sk.auc(np.linspace(0, 1, len(y)), amounts / amounts[-1]) - 0.5

    return lift(score) / lift(y)


def capture(y, score, qid):
    return pd.DataFrame({"y": y, "score": score}).nlargest(len(y) // 10, "score").y.sum() / y.sum()


def ranked(y, score, qid):
    frame = pd.DataFrame({"y": y, "score": score, "qid": qid}).sort_values(["qid", "score"], ascending=[True, False])
    return frame.assign(place=frame.groupby("qid").cumcount() + 1)


def mean_average_precision(y, score, qid):
    frame = ranked(y, score, qid)
    return (frame.groupby("qid").y.cumsum() / frame.place)[frame.y > 0].groupby(frame.qid).mean().mean()


def mean_reciprocal_rank(y, score, qid):
    return (1 / ranked(y, score, qid).query("y > 0").groupby("qid").place.min()).mean()


def ndcg(y, score, qid):
    """Every query must be of one size."""
    return sk.ndcg_score(2 ** y.reshape(qid[-1] + 1, -1) - 1, score.reshape(qid[-1] + 1, -1), ignore_ties=True)


def spearman_by_group(y, score, qid):
    return pd.DataFrame({"y": y, "score": score}).groupby(qid).corr("spearman").y.xs("score", level=1).mean()


PEERS = {
    "auc_roc": ("scikit-learn", lambda y, score, qid: sk.roc_auc_score(y, score)),
    "auc_pr": ("scikit-learn", lambda y, score, qid: sk.average_precision_score(y, score)),
    "KS": ("SciPy", lambda y, score, qid: stats.ks_2samp(score[y > 0], score[y == 0], method="asymp")),
    "Gini": ("NumPy and scikit-learn", gini),
    "Capture": ("pandas", capture),
    "Pearson": ("SciPy", lambda y, score, qid: stats.pearsonr(y, score)),
    "Spearman": ("SciPy", lambda y, score, qid: stats.spearmanr(y, score)),
    "Spearman@qid": ("pandas", spearman_by_group),
    "ndcg_score": ("scikit-learn", ndcg),
    "map_score": ("pandas", mean_average_precision),
    "MRR": ("pandas", mean_reciprocal_rank),
    # SciPy has no censoring. Kendall's tau counts the same pairs where there is none.
    "Concordance": ("SciPy's Kendall's tau", lambda y, score, qid: stats.kendalltau(np.abs(y), score)),
}
