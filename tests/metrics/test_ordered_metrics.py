"""Every metric that sorts or groups rows, against independent references."""

import numpy as np
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn import metrics as sk

import fastobj as fo
from fastobj import metrics as m
from fastobj_kernels.ordered import arranging, sorting
from fastobj_kernels.runtime.tasks import TaskRunner
from tests.helpers import ordered_references as references
from tests.helpers.catalogue import ORDERED_METRICS, matrix
from tests.helpers.ordered_references import grouped_matrix, metric_value, problem
from tests.helpers.references import XGBOOST

METRICS = [metric.replace(risk=False) if isinstance(metric, m.Concordance) else metric for metric in ORDERED_METRICS]
VARIANTS = [m.Capture(top=0.37), m.Capture(top=1), m.NDCG(k=3), m.NDCG(k=7, exp_gain=False), m.MAP(k=3)]
VARIANTS += [m.Concordance(risk=True)]
OF_ALL_ROWS = [metric for metric in METRICS if metric.by is None]
GROUPED = [metric.replace(by="qid") for metric in METRICS + VARIANTS]


def close(value):
    return pytest.approx(value, rel=0, abs=1e-6)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", OF_ALL_ROWS + GROUPED, ids=repr)
@pytest.mark.parametrize("tied", [False, True])
def test_equals_its_reference(metric, tied):
    y, p, w, qid = problem(metric, (1, 2, 5, 17, 300, 1, 16, 256, 900), tied=tied)
    for weights in (None, w):
        assert metric(y, p, weights, {"qid": qid}) == close(metric_value(metric, y, p, weights, qid))


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", [one for one in OF_ALL_ROWS if not isinstance(one, m.Concordance)], ids=repr)
@pytest.mark.parametrize("shape", ["spread", "tied", "outliers", "sorted"])
def test_many_rows_equal_the_reference(metric, shape):
    y, p, w, _ = problem(metric, [50_000], tied=shape == "tied")
    if shape == "outliers":
        p = 1 + p / 10_000
        p[:4] = -3e38, 3e38, -0.0, 0.0
    if shape == "sorted":
        y, p = y[np.argsort(p)], np.sort(p)
    w[::7] = 0
    for weights in (None, w):
        assert metric(y, p, weights) == close(metric_value(metric, y, p, weights))


@pytest.mark.any_xgboost
@pytest.mark.any_xgboost
@pytest.mark.parametrize("shape", ["spread", "tied", "constant", "outliers"])
@pytest.mark.parametrize("n_times", [5, 10**6])
def test_concordance_of_many_rows_counts_every_pair(shape, n_times):
    """As the only group of two that has any pair, the rows take one sweep, which the references cover."""
    random, n_rows = np.random.default_rng(0), 300_000
    y = random.integers(1, n_times, n_rows) * random.choice([-1, 1], n_rows, p=[0.3, 0.7])
    p = np.abs(y) / n_times + random.standard_normal(n_rows)
    p = {"spread": p, "tied": np.round(p), "constant": 0 * p, "outliers": np.where(y % 999, 1 + p / 1e4, -3e38)}[shape]
    metric, groups = m.Concordance(risk=False), {"qid": np.arange(n_rows + 1) == n_rows}
    for w in (None, random.integers(0, 5, n_rows) / 3):
        longer = [None if column is None else np.append(column, 1) for column in (y, p, w)]
        assert metric(y, p, w) == pytest.approx(metric.replace(by="qid")(*longer, groups), rel=1e-11)
    times = np.abs(y).astype("float32")
    if shape == "tied" and n_times == 5:
        assert metric(times, p) == pytest.approx((stats.somersd(times, p).statistic + 1) / 2, rel=1e-11)


def test_agrees_with_scipy():
    y, p, w, _ = problem(m.Gini(), [40_000])
    binary, counts = y > 0, np.ceil(w).astype(int)
    assert m.Pearson()(y, p) == close(stats.pearsonr(y.astype(float), p.astype(float))[0])
    assert m.Spearman()(y, p, counts) == close(stats.spearmanr(y.repeat(counts), p.repeat(counts))[0])
    assert m.KS()(binary, -p) == close(stats.ks_2samp(p[binary], p[~binary]).statistic)
    assert m.Gini()(binary, p, w) == close(2 * sk.roc_auc_score(binary, p, sample_weight=w) - 1)
    # With no censoring and no tied scores, C is Kendall's tau among the pairs whose times differ.
    scores, tied = np.argsort(np.argsort(p)), (np.bincount(y.astype(int)) ** 2).sum() - len(y)
    tau = stats.kendalltau(y, scores)[0] / np.sqrt(1 - tied / (len(y) * (len(y) - 1)))
    assert m.Concordance(risk=False)(y + 1, scores) == close((1 + tau) / 2)


@pytest.mark.any_xgboost
@given(st.integers(0, 2**32), st.sampled_from([3, 16, 256, 257, 5000, 40_000]), st.integers(0, 31))
def test_the_sort_is_numpys_stable_one(seed, n_rows, n_bits):
    random = np.random.default_rng(seed)
    bits = random.integers(0, min(2**n_bits, 0x7F800000), n_rows).astype("int32")
    scores = bits.view("float32") * random.choice([-1, 1], n_rows).astype("float32")
    by = arranging.by_score(runner := TaskRunner(), scores)
    order = sorting.order_within(runner, by.segments, by.arranged(runner, scores))
    assert_array_equal(by.arranged(runner, np.arange(n_rows, dtype="int32"))[order], np.argsort(-scores, kind="stable"))


@pytest.mark.parametrize(
    "metric, name",
    [(m.NDCG(), "ndcg"), (m.NDCG(k=5), "ndcg@5"), (m.MAP(), "map"), (m.MAP(k=5), "map@5"), (m.AUC(), "auc")],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_the_built_in(metric, name, weighted):
    y, p, w, qid = problem(metric, tied=name == "auc")  # its metrics of queries rank ties by row
    if XGBOOST < (3, 5) and isinstance(metric, m.NDCG):
        # In 2.1 a bare `ndcg` stops at 32 rows, and a query with no relevant row adds 1 whatever its weight.
        name, w[:8] = f"ndcg@{metric.k or len(y)}", np.where(np.bincount(qid, y) > 0, w[:8], 1)
    dmatrix = grouped_matrix(y, qid, w[:8] if weighted else None) if metric.by else matrix(y, w if weighted else None)
    dmatrix.set_base_margin(p)
    line = xgb.train({"eval_metric": name, "eta": 0}, matrix(y), 1).eval(dmatrix)
    assert metric(p, dmatrix)[1] == close(float(line.rpartition(":")[2]))


@pytest.mark.parametrize("metric", GROUPED, ids=repr)
def test_a_weight_for_each_group_counts_across_groups(metric):
    y, p, w, qid = problem(metric)
    expected = close(metric_value(metric, y, p, None, qid, w[:8]))
    assert metric(p, grouped_matrix(y, qid, w[:8]))[1] == expected
    assert metric(y, p, w[:8], {"qid": qid}) == expected


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", [m.AUC(), m.AveragePrecision(), m.KS()], ids=repr)
def test_several_classes_are_each_against_the_rest(metric):
    random, loss = np.random.default_rng(0), fo.Softmax()
    margins, y, w = random.normal(size=(500, 4)), random.integers(0, 3, 500), random.uniform(0.5, 2, 500)
    p = loss.predict(margins)
    # No row has the last class.
    expected = close(np.mean([metric_value(metric, y == k, p[:, k], w) for k in range(3)]))
    assert metric(y, p, w) == expected
    assert metric(np.eye(4)[y], p, w) == expected
    assert loss.metric(metric)(y, margins, w) == expected
    with pytest.raises(ValueError, match=r"label 4.0 in row 0 must be a whole number in \[0, 3\]"):
        metric(np.full(500, 4), p)


@pytest.mark.any_xgboost
def test_only_those_that_rank_skip_the_link():
    y, margins = [0, 0, 1, 1], np.array([30, 40, 50, 60.0])
    assert fo.Logistic().metric(m.AUC())(y, margins) == 1  # every probability is 1
    assert fo.Poisson().metric(m.Pearson())(y, margins / 10) == close(stats.pearsonr(y, np.exp(margins / 10))[0])


@pytest.mark.any_xgboost
def test_concordance_of_any_bounds():
    random = np.random.default_rng(0)
    lower, p, w = random.integers(0, 9, 400), random.integers(0, 20, 400), random.integers(1, 4, 400)
    upper = np.maximum(lower + random.choice([0, 0, 2, np.inf], 400), 1)
    assert m.Concordance()(np.column_stack([lower, upper]), p, w) == close(references.concordance(lower, upper, p, w))


@pytest.mark.any_xgboost
def test_concordance_learns_its_direction_from_the_loss():
    y, margins = [1, 2, -2, 3], [0, 1, 2, 3]
    assert fo.AFT().metric(m.Concordance())(y, margins) == 1
    assert fo.Cox().metric(m.Concordance())(y, margins) == 0
    assert fo.Cox().metric(m.Concordance(risk=False))(y, margins) == 1
    with pytest.raises(ValueError, match="Give risk=True or risk=False"):
        m.Concordance()(y, margins)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", OF_ALL_ROWS, ids=repr)
@pytest.mark.parametrize("n_rows", [0, 1, 1000, 40_000])
def test_labels_that_leave_it_undefined_give_nan(metric, n_rows):
    _, p, w, _ = problem(metric, [n_rows])
    label = {"Concordance": 3, "Gini": 0.7, "Pearson": 0.7, "Spearman": 0.7}.get(type(metric).__name__, 0)
    assert np.isnan(metric(np.full(n_rows, label), p, w))
    assert np.isnan(metric(problem(metric, [n_rows])[0], p, 0 * w))


@pytest.mark.any_xgboost
def test_constant_scores():
    y, _, w, _ = problem(m.AUC(), [40_000])
    assert (m.AUC()(y, 0.3, w), m.Capture()(y, 0.3, w), m.Gini()(y, 0.3, w)) == (close(0.5), close(0.1), close(0))
    assert np.isnan([m.Pearson()(y, 0.3, w), m.Spearman()(y, 0.3, w)]).all()


@pytest.mark.any_xgboost
def test_pearson_keeps_its_digits_far_from_zero():
    y, p, w, _ = problem(m.Pearson(), [40_000])
    y, p = y + 1e7, p + 1e6
    assert m.Pearson()(y, p, w) == close(metric_value(m.Pearson(), y, p, w))


@pytest.mark.parametrize("metric", OF_ALL_ROWS + GROUPED[: len(METRICS)], ids=repr)
def test_any_number_of_threads_gives_the_same_bits(metric, always_parallel, launches):
    y, p, w, qid = problem(metric, [70] * 1000, tied=False)
    alone = metric.replace(n_threads=1)(y, p, w, {"qid": qid})
    assert {count for _, count in launches} == {1}
    assert metric.replace(n_threads=2)(y, p, w, {"qid": qid}) == alone
    assert ("pool", 2) in launches


@pytest.mark.parametrize("metric", OF_ALL_ROWS + GROUPED[: len(METRICS)], ids=repr)
def test_sees_every_change_to_the_matrix(metric):
    y, p, w, qid = problem(metric)
    dmatrix, w = grouped_matrix(y, qid), np.ones(len(y))
    values = [metric(p, dmatrix)[1]]
    dmatrix.set_label(y := y[::-1])
    values += [metric(p, dmatrix)[1]]
    assert values[-1] == close(metric_value(metric, y, p, w, qid))
    dmatrix.set_group(sizes := np.bincount(qid)[::-1])
    assert metric(p, dmatrix)[1] == close(metric_value(metric, y, p, w, qid := np.repeat(np.arange(8), sizes)))
    dmatrix.set_weight(w := np.linspace(0.5, 3, len(y)))
    values += [metric(p, dmatrix)[1]]
    assert values[-1] == close(metric_value(metric, y, p, w, qid)) and len(set(values)) == 3


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_bad_input_is_named(metric):
    assert metric != metric.replace(by="era") and metric.maximize
    y, p, w, qid = problem(metric)
    for index, bad, message in [(0, np.nan, "label nan"), (1, np.inf, "prediction inf"), (2, -1, "weight -1.0")]:
        columns = [y.copy(), p.copy(), w.copy()]
        columns[index][9] = bad
        with pytest.raises(ValueError, match=f"^{type(metric).__name__}.*{message} in row 9"):
            metric(*columns, {"qid": qid})
    with pytest.raises(ValueError, match="shapes disagree"):
        metric(np.tile(y, (3, 1)).T, np.tile(p, (4, 1)).T, None, {"qid": qid})
    with pytest.raises(ValueError, match="the groups 'era' are missing"):
        metric.replace(by="era")(y, p)
    with pytest.raises(TypeError, match="by takes"):
        metric.replace(by=qid)


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    "metric, label, message",
    [
        (m.NDCG(), -1, "cannot be negative"),
        (m.NDCG(), 32, "unless exp_gain=False"),
        (m.MAP(), 2, "graded"),
        (m.MRR(), -1, "cannot be negative"),
        (m.AUC(), 0.5, "0 or 1"),
        (m.Gini(), -1, ">= 0"),
        (m.Concordance(risk=True), 0, "a time above 0"),
    ],
)
def test_names_a_label_that_it_cannot_take(metric, label, message):
    with pytest.raises(ValueError, match=f"in row 1 .*{message}"):
        metric([1, label], [0, 1], None, {"qid": [0, 0]})


@pytest.mark.parametrize("metric", [m.AUC(), m.AveragePrecision(), m.NDCG(k=5), m.MAP()], ids=repr)
def test_xgboost_maximises_it_unaided_beside_its_own(metric):
    y, p, _, qid = problem(m.AUC(), [20] * 50)
    dmatrix, history = grouped_matrix(y, qid, X=p[:, None] + np.arange(1000)[:, None] % 3), {}
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "aucpr", "ndcg@5", "map"], "max_depth": 1}
    options = {"evals": [(dmatrix, "set")], "evals_result": history, "verbose_eval": False}
    model = xgb.train(params, dmatrix, 8, custom_metric=metric, early_stopping_rounds=8, **options)
    assert len(history["set"]) == 5 and model.best_iteration == np.argmax(history["set"][metric.name]) > 0
