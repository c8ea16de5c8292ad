"""Every loss of groups or of times, against independent references."""

import pickle

import mpmath
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import fastobj as fo
from fastobj import metrics as m
from tests.helpers import ordered_references as references
from tests.helpers.catalogue import ORDERED_LOSSES, matrix
from tests.helpers.ordered_references import each_group, grouped_matrix, problem, total_loss

RANKING = [fo.LambdaRank(metric=metric, k=k) for metric in ("ndcg", "map", "pairwise") for k in (32, 1, 17, None)]
RANKING += [fo.LambdaRank(exp_gain=False)]
COX = [fo.Cox(ties=ties, by=by) for ties in ("efron", "breslow") for by in (None, "qid")]
AFT = [fo.AFT(distribution=name, scale=0.8) for name in references.DISTRIBUTIONS]
SMOOTH = [fo.GroupSoftmax(), fo.GroupSquaredError(), *COX, *AFT]
LOSSES = [*ORDERED_LOSSES, RANKING[4], RANKING[8], COX[1], *AFT[1:]]


def wide(*columns):
    return [np.asarray(column, float) for column in columns]


def dataset_for(loss, y, qid, weights=None):
    return matrix(y, weights) if isinstance(loss, fo.AFT) else grouped_matrix(y, qid, weights)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
def test_gradient_hessian_and_value_are_those_of_the_loss(loss, weighted):
    y, margins, w, qid = problem(loss, (1, 2, 5, 17, 30))
    w[10::9] = 0
    shuffled = np.random.default_rng(0).permutation(len(y))
    y, margins, w, qid = (column[shuffled] for column in (*wide(y, margins, w if weighted else w**0), qid))
    grad, hess = loss.grad_hess(y, margins, w if weighted else None, row_data={"qid": qid})
    here, step = total_loss(loss, y, margins, w, qid), 1e-3
    above, below = (
        np.array([total_loss(loss, y, margins + shift, w, qid) for shift in side * step * np.eye(len(y))])
        for side in (1, -1)
    )
    assert_allclose(grad, (above - below) / (2 * step), rtol=2e-6, atol=1e-6)
    assert_allclose(hess, (above - 2 * here + below) / step**2, rtol=2e-6, atol=1e-6)
    count = {fo.Cox: w[y > 0].sum(), fo.GroupSoftmax: sum(w[rows].mean() for rows in each_group(qid))}
    expected = here / count.get(type(loss), w.sum())
    assert loss.value(y, margins, w, row_data={"qid": qid}) == pytest.approx(expected, rel=1e-6)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss", RANKING, ids=repr)
@pytest.mark.parametrize("spread", [0, 1, 60])
def test_lambdas_are_those_of_a_double_loop(loss, spread):
    y, margins, w, qid = problem(loss, (1, 2, 5, 16, 17, 33, 50, *[1100] * (loss.k == 1)))
    margins *= spread
    w = w[qid]
    expected = np.hstack([references.lambdas(loss, *wide(y[rows], margins[rows])) for rows in each_group(qid)])
    expected *= w / w[np.unique(qid, return_index=True)[1]].mean()
    assert_allclose(loss.grad_hess(y, margins, w, row_data={"qid": qid}), expected, rtol=1e-4, atol=1e-6)
    metric = m.MAP(k=loss.k) if loss.to_dict()["metric"] == "map" else m.NDCG(k=loss.k, exp_gain=loss.exp_gain)
    assert loss.value(y, margins, w, row_data={"qid": qid}) == pytest.approx(1 - metric(y, margins, w, {"qid": qid}))


@pytest.mark.any_xgboost
def test_metric_is_both_a_parameter_and_the_method():
    loss = fo.LambdaRank(metric="map").with_offset("o").replace(k=5)
    assert loss.to_dict()["metric"] == "map" and loss.metric(m.MRR()).name == "MRR" and not loss.metric().maximize
    assert repr(loss) == "LambdaRank(metric='map', k=5, exp_gain=True, by='qid').with_offset('o')"
    assert b"_losses" not in pickle.dumps(loss)


@pytest.mark.any_xgboost
def test_cox_on_many_rows_is_cox_in_one_stratum():
    """Only the first goes through buckets."""
    y, margins, w, qid = problem(fo.Cox(), [60_000])
    assert_allclose(fo.Cox().grad_hess(y, margins, w), COX[1].grad_hess(y, margins, w, row_data={"qid": qid}), 1e-6)
    expected = references.cox(*wide(y, margins, w), efron=True) / w[y > 0].sum(dtype=float)
    assert fo.Cox().value(y, margins, w) == pytest.approx(expected, rel=1e-9)


def cox_by_scans(y, margins, w):
    """Breslow's gradient and Hessian, by NumPy's sums over the whole stratum."""
    times, at = np.unique(np.abs(y), return_inverse=True)
    risks, deaths = w * np.exp(margins), np.bincount(at, w * (y > 0))
    at_risk = np.cumsum(np.bincount(at, risks)[::-1])[::-1]
    first, second = (np.cumsum(np.divide(deaths, at_risk**k, out=0 * deaths, where=deaths > 0))[at] for k in (1, 2))
    return risks * first - w * (y > 0), risks * first - risks**2 * second


@pytest.mark.any_xgboost
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_times", [1, 3, 500, 10**7])
@pytest.mark.parametrize("sizes", [[9000], [140_000], [3, 50_000, 1, 2048, 2048, 30_000, 7]], ids=str)
def test_cox_carries_its_sums_from_piece_to_piece(sizes, n_times, weighted):
    """With few times, a tie is longer than many tasks."""
    random, qid = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    y = (random.integers(1, n_times + 1, len(qid)) * random.choice([-1, 1], len(qid), p=[0.2, 0.8])).astype("float32")
    margins, w = (
        random.standard_normal(len(y), "float32"),
        random.integers(0, 4, len(y)) if weighted else np.ones(len(y)),
    )
    loss, given = fo.Cox(ties="breslow", by="qid" if len(sizes) > 1 else None), w if weighted else None
    parts = [cox_by_scans(*wide(y[rows], margins[rows], w[rows])) for rows in each_group(qid)]
    assert_allclose(loss.grad_hess(y, margins, given, row_data={"qid": qid}), np.hstack(parts), rtol=1e-6, atol=1e-7)
    if n_times < 1000:
        expected = sum(references.cox(*wide(y[rows], margins[rows], w[rows]), efron=True) for rows in each_group(qid))
        found = loss.replace(ties="efron").value(y, margins, given, row_data={"qid": qid})
        assert found == pytest.approx(expected / w[y > 0].sum(), rel=1e-9)


@pytest.mark.parametrize("n_rows", [100, 140_000])
def test_cox_sees_one_changed_value_on_a_matrix_that_it_has_kept(n_rows):
    """Long columns are compared and searched by kernels."""
    loss, (y, margins, w, _) = fo.Cox(), problem(fo.Cox(), [n_rows])
    dmatrix = matrix(y, w)
    for row, column in [(0, w), (-1, margins), (n_rows // 2, y), (-1, w), (0, margins)]:
        column[row] *= 1.5
        dmatrix.set_info(label=y, weight=w)
        assert_array_equal(loss(margins, dmatrix), loss(y, margins, w))
    for bad, message in [(np.nan, "nan in row 77"), (-np.inf, "inf in row 77"), (-700, r"from -700 \(row 77\)")]:
        with pytest.raises(ValueError, match=message):
            loss(np.where(np.arange(n_rows) == 77, bad, margins), dmatrix)
    dmatrix.set_label(np.where(np.arange(n_rows) == 78, 0, y))
    with pytest.raises(ValueError, match="label 0.0 in row 78"):
        loss(margins, dmatrix)


def exact_aft(distribution, lower, upper, margin):
    """The loss and its two derivatives at the scale 1, from whichever tail is smaller."""
    density, below, above = {
        "normal": (mpmath.npdf, mpmath.ncdf, lambda z: mpmath.ncdf(-z)),
        "logistic": (lambda z: mpmath.sech(z / 2) ** 2 / 4, mpmath.sigmoid, lambda z: mpmath.sigmoid(-z)),
        "extreme": (
            lambda z: mpmath.exp(z - mpmath.exp(z)),
            lambda z: -mpmath.expm1(-mpmath.exp(z)),
            lambda z: mpmath.exp(-mpmath.exp(z)),
        ),
    }[distribution]

    def loss(at):
        a, b = mpmath.log(lower) - at, mpmath.log(upper) - at
        if lower == upper:
            return -mpmath.log(density(a) / lower)
        if a > 0:
            return -mpmath.log(above(a) - (0 if upper == np.inf else above(b)))
        return -mpmath.log((1 if upper == np.inf else below(b)) - (below(a) if lower else 0))

    with mpmath.workdps(120):
        step = mpmath.mpf(10) ** -25
        before, here, after = (loss(margin + side * step) for side in (-1, 0, 1))
        return float(here), float((after - before) / (2 * step)), float((after - 2 * here + before) / step**2)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("distribution", references.DISTRIBUTIONS)
@pytest.mark.parametrize("bounds", [(2, 2), (2, np.inf), (0, 2), (1, 3), (2, 2 + 2**-14), (2**-20, 2**20), (0, np.inf)])
def test_aft_is_exact_far_in_the_tails(distribution, bounds):
    loss = fo.AFT(distribution=distribution)
    for margin in (-60, -20, -5, -1, 0, 0.75, 2, 5, 20, 100):
        value, gradient, curvature = exact_aft(distribution, *bounds, margin)
        (grad,), (hess,) = loss.grad_hess([bounds], [margin])
        assert grad == pytest.approx(gradient, rel=1e-6, abs=1e-12)
        assert loss.value([bounds], [margin]) == pytest.approx(value, rel=1e-6, abs=1e-12)
        distance = max(np.log(bounds[0] or 1e-300) - margin, margin - np.log(bounds[1]))
        floor = abs(gradient) / (3 if distribution == "extreme" else distance) if distance > 15 else 0
        assert hess == pytest.approx(max(curvature, floor), rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("loss", AFT, ids=repr)
def test_aft_reads_its_labels_in_three_forms_and_starts_at_the_minimum(loss):
    y, margins, w, _ = problem(loss)
    y *= 1e6
    lower, upper = references.bounds_of(y)
    dmatrix = xgb.DMatrix(margins[:, None], weight=w, label_lower_bound=lower, label_upper_bound=upper)
    assert_array_equal(loss(margins + 14, dmatrix), loss(margins + 14, matrix(y, w)))
    assert_array_equal(loss.grad_hess(y, margins, w), loss.grad_hess(np.column_stack([lower, upper]), margins, w))
    lower[::3] = 0
    dmatrix.set_info(label_lower_bound=lower)
    best = optimize.minimize_scalar(lambda at: (w * references.aft(loss, *wide(lower, upper), at)).sum(), (13, 15))
    assert np.log(loss.params(dmatrix)["base_score"]) == pytest.approx(best.x, abs=1e-5)
    # With every row censored there is no minimum.
    assert loss.intercept(-np.abs(y)) == pytest.approx(np.log(np.abs(y)).mean())


@pytest.mark.parametrize(
    "bounds, message",
    [
        ((3, 2), "bounds in row 1 are crossed"),
        ((0, 0), "upper bound 0.0 in row 1 must be a time above 0"),
        ((-1, 2), "lower bound -1.0 in row 1"),
        ((np.inf, np.inf), "lower bound inf in row 1"),
        ((1, np.nan), "upper bound nan in row 1"),
    ],
)
def test_bad_bounds_are_named(bounds, message):
    for call in (fo.AFT().grad_hess, fo.AFT().value, m.Concordance()):
        with pytest.raises(ValueError, match=message):
            call([(1, 2), bounds], [0, 0])


def test_a_matrix_needs_both_bounds_as_bounds():
    with pytest.raises(ValueError, match="for two targets"):
        fo.AFT().params(matrix(np.ones((3, 2))))
    with pytest.raises(ValueError, match="3 lower bounds and 0 upper bounds"):
        fo.AFT().params(xgb.DMatrix(np.ones((3, 1)), label_lower_bound=np.ones(3)))


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss", COX, ids=repr)
def test_survival_curves_follow_the_baseline_hazard(loss):
    y, margins, w, qid = problem(loss, (30, 50))
    y, margins, w = wide(y, margins, w)
    names, times, new = np.array(["north", "south"]), [0, 0.25, 0.6, 2, 1e9], np.array([0.5, -1, 0])

    def hazard(stratum, until):
        risks, total = w * np.exp(margins) * ((qid == stratum) | (loss.by is None)), 0.0
        for time in np.unique(y[(y > 0) & (y <= until) & (risks > 0)]):
            dead = (y == time) & (risks > 0)
            gone = (loss.ties == "efron") * np.arange(dead.sum()) / dead.sum() * risks[dead].sum()
            total += (w[dead].mean() / (risks[np.abs(y) >= time].sum() - gone)).sum()
        return total

    training = {"y_train": y, "margin_train": margins, "sample_weight_train": w, "row_data_train": {"qid": names[qid]}}
    found = loss.survival(new, times, row_data={"qid": names[[1, 0, 1]]}, **training)
    hazards = np.array([[hazard(stratum, time) for time in times] for stratum in (1, 0, 1)])
    assert_allclose(found, np.exp(-hazards * np.exp(new)[:, None]), rtol=1e-6)
    with pytest.raises(ValueError, match="times >= 0"):
        loss.survival(new, [-1], **training)
    if loss.by:
        with pytest.raises(ValueError, match="the stratum west in row 0 has no training rows"):
            loss.survival([0], times, row_data={"qid": ["west"]}, **training)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_any_number_of_threads_gives_the_same_bits(loss, always_parallel, launches):
    y, margins, w, qid = problem(loss, [70] * 1000, tied=False)
    arguments = {"y": y, "margin": margins, "sample_weight": w, "row_data": {"qid": qid % 999}}
    one, two = loss.replace(n_threads=1), loss.replace(n_threads=2)
    assert_array_equal(one.grad_hess(**arguments), two.grad_hess(**arguments))
    assert one.value(**arguments) == two.value(**arguments) and ("pool", 2) in launches


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.filterwarnings("ignore:.*has a log link")
def test_sees_every_change_to_the_matrix(loss):
    y, margins, w, qid = problem(loss)
    dmatrix = dataset_for(loss, y, qid)

    def on_arrays(y, qid, w):
        """The Hessian is that of training, in which Cox's has a floor."""
        return loss.grad_hess(y, margins, w, row_data={"qid": qid})[0], loss(y, margins, w, {"qid": qid})[1]

    def assert_follows(y, qid, w=None):
        assert_array_equal(loss(margins, dmatrix), on_arrays(y, qid, w))
        assert loss.metric()(margins, dmatrix)[1] == loss.value(y, margins, w, row_data={"qid": qid})

    assert_follows(y, qid)
    dmatrix.set_label(y := y[::-1])
    assert_follows(y, qid)
    dmatrix.set_group(sizes := np.bincount(qid)[::-1])
    assert_follows(y, qid := np.repeat(np.arange(8), sizes))
    dmatrix.set_weight(w)
    assert_follows(y, qid, w)
    if not isinstance(loss, fo.AFT):
        dmatrix.set_weight(w[:8])
        assert_allclose(loss(margins, dmatrix), on_arrays(y, qid, w[qid]), rtol=1e-6)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("sizes", [[100_000], [1] * 5000, [10] * 500], ids=["one", "singles", "usual"])
def test_results_are_finite_at_margins_of_a_hundred(loss, sizes):
    y, margins, w, qid = problem(loss, sizes)
    grad, hess = loss.grad_hess(y, 100 * np.sign(margins), w, row_data={"qid": qid})
    assert np.isfinite([grad, hess]).all() and (hess >= 0).all()
    assert np.isfinite(loss.value(y, 100 * np.sign(margins), w, row_data={"qid": qid}))


@pytest.mark.any_xgboost
def test_cox_refuses_margins_that_its_risks_cannot_span():
    grad, _ = fo.Cox().grad_hess([1, 2, 3], [1e4 + 599, 1e4, 1e4])
    assert_allclose(grad, [0, -0.5, 0.5], atol=1e-12)
    with pytest.raises(ValueError, match=r"from 0 \(row 1\) to 601 \(row 0\)"):
        fo.Cox().grad_hess([1, 2], [601, 0])


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_an_offset_is_added_to_the_margins(loss):
    y, margins, offset, qid = problem(loss)
    dmatrix = fo.attach(dataset_for(loss, y, qid), offset=offset)
    shifted = loss.with_offset("offset")
    assert_array_equal(shifted(margins, dmatrix), loss.grad_hess(y, margins + offset, row_data={"qid": qid}))
    start = shifted.intercept(y, row_data={"qid": qid, "offset": offset})
    assert abs(loss.grad_hess(y, start + offset, row_data={"qid": qid})[0].sum()) < 1e-3
    assert shifted.metric(m.Spearman())(margins, dmatrix)[1] == m.Spearman()(y, margins + offset)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_bad_input_is_named(loss):
    assert loss.grad_hess([], [])[0].shape == (0,) and np.isnan(loss.value([], []))
    y, margins, w, qid = problem(loss)
    worst = 0 if isinstance(loss, fo.Cox | fo.AFT) else np.inf if isinstance(loss, fo.GroupSquaredError) else -1
    for index, bad, what in [(0, np.nan, "label"), (0, worst, "label"), (1, np.inf, "margin"), (2, -1, "weight")]:
        columns = [y.copy(), margins.copy(), w.copy()]
        columns[index][9] = bad
        for call in (loss.grad_hess, loss.value):
            with pytest.raises(ValueError, match=rf"^{type(loss).__name__}.*the {what} \S+ in row 9"):
                call(*columns, row_data={"qid": qid})
    with pytest.raises(ValueError, match="every weight is zero"):
        loss.intercept(y, 0 * w, row_data={"qid": qid})
    with pytest.raises(ValueError, match="shapes disagree"):
        loss.grad_hess(np.tile(y, (3, 1)).T, np.tile(margins, (3, 1)).T, row_data={"qid": qid})
    if getattr(loss, "by", None):
        with pytest.raises(ValueError, match="the groups 'qid' are missing.*Give the DMatrix qid="):
            loss(margins, matrix(y))


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    "cls, parameters",
    [
        (fo.LambdaRank, {"metric": "mrr"}),
        (fo.LambdaRank, {"k": 0}),
        (fo.LambdaRank, {"exp_gain": "no"}),
        (fo.GroupSoftmax, {"by": None}),
        (fo.Cox, {"ties": "exact"}),
        (fo.AFT, {"distribution": ["normal"]}),
        (fo.AFT, {"scale": 0}),
        (m.NDCG, {"k": 2.5}),
        (m.Capture, {"top": 10}),
        (m.Concordance, {"risk": "high"}),
    ],
)
def test_bad_parameters_are_refused_at_construction(cls, parameters):
    with pytest.raises((ValueError, TypeError), match=f"{cls.__name__}: {next(iter(parameters))}"):
        cls(**parameters)


@pytest.mark.any_xgboost
def test_data_with_nothing_to_learn_is_refused():
    with pytest.raises(ValueError, match="every group has one row"):
        fo.GroupSoftmax().intercept([1, 0], row_data={"qid": [0, 1]})
    with pytest.raises(ValueError, match="every row is censored"):
        fo.Cox().intercept([-1, -2])


def test_metric_is_a_keyword_of_lambdarank_and_its_method():
    loss = fo.LambdaRank(metric="map").replace(k=3).with_offset("shift")
    assert loss.to_dict()["metric"] == "map" and not isinstance(loss.metric, str)
    assert repr(loss.metric(m.MRR())).startswith("LambdaRank(metric='map', k=3")
    with pytest.raises(ValueError, match="metric must be one of"):
        fo.LambdaRank(metric="mrr")
