"""Data at the edge of what float32, a link or a machine can hold gives the right result, or a refusal."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import metrics as sk
from sklearn.model_selection import KFold, TimeSeriesSplit

import fastobj as fo
import fastobj.lightgbm
from fastobj import metrics as m
from fastobj_kernels.runtime import threads
from tests.helpers import families, problems
from tests.helpers.catalogue import METRICS, ORDERED_METRICS, matrix, metric_data
from tests.helpers.problems import WEIGHTS, X, labels, needs_starts

QUIET = {"verbose": -1}
MERIT, NOISE = (X[:, column].astype(np.float64) for column in (0, 1))
IS_POSITIVE = MERIT + NOISE > 0
# All are one number in float32.
NEARLY_ONE = 1 - 1e-9 * np.exp(-MERIT)
TIMES, FORECASTS = 1e9 + MERIT, 1e9 + MERIT + NOISE / 2


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", ORDERED_METRICS, ids=repr)
def test_float64_scores_keep_their_order(metric):
    metric = metric.replace(risk=False) if isinstance(metric, m.Concordance) else metric
    y = np.exp(NOISE + MERIT).astype("float32") if isinstance(metric, m.Concordance) else IS_POSITIVE
    row_data = {"qid": families.GROUPS}
    for scores in (MERIT.astype("float32"), np.round(MERIT).astype("float32")):
        expected = metric(y, scores, WEIGHTS, row_data)
        assert metric(y, 1e6 + scores.astype(np.float64) / 64, WEIGHTS, row_data) == pytest.approx(expected, abs=1e-6)
    assert fo.Huber().metric(metric)(y, 1e9 + scores.astype(np.float64), WEIGHTS, row_data) == pytest.approx(expected)


@fo.custom_metric
def overrun(y, prediction, deadline):
    return np.where(y >= deadline, np.abs(y - prediction), 0)


@pytest.mark.any_xgboost
def test_float64_labels_and_scores_have_the_metric_of_their_own_values():
    near_half, two_classes = 0.5 + 1e-10 * MERIT, np.column_stack([0.5 - 1e-10 * MERIT, 0.5 + 1e-10 * MERIT])
    counts, normal = 2**40 + np.arange(len(X)), stats.norm(loc=FORECASTS, scale=np.ones(len(X)))
    for metric, y, scores, expected in [
        (m.AUC(), IS_POSITIVE, NEARLY_ONE, sk.roc_auc_score),
        (m.AUC(), IS_POSITIVE, two_classes, lambda y, p: sk.roc_auc_score(y, p[:, 1])),
        (m.LogLoss(), IS_POSITIVE, NEARLY_ONE, sk.log_loss),
        (m.F1(), IS_POSITIVE, near_half, lambda y, p: sk.f1_score(y, p > 0.5)),
        (m.F1(threshold=0.7), IS_POSITIVE, np.where(MERIT > 0, 0.7 + 1e-12, 0.7), lambda y, p: sk.f1_score(y, p > 0.7)),
        (m.Accuracy(), IS_POSITIVE, two_classes, lambda y, p: sk.accuracy_score(y, p.argmax(axis=1))),
        (m.QuadraticKappa(), IS_POSITIVE, near_half, lambda y, p: sk.cohen_kappa_score(y, p > 0.5)),
        (m.RMSE(), TIMES, FORECASTS, sk.root_mean_squared_error),
        (m.RMSE(), TIMES, 1e9 + 0.5, lambda y, p: np.sqrt(np.mean((y - p) ** 2))),
        (m.MAE(), counts, counts + 3, sk.mean_absolute_error),
        (m.MAPE(), TIMES, FORECASTS, sk.mean_absolute_percentage_error),
        (m.RMSLE(), TIMES, FORECASTS, sk.root_mean_squared_log_error),
        (m.R2(), pd.Series(TIMES), FORECASTS[:, None], sk.r2_score),
        (m.Pearson(), TIMES, FORECASTS, lambda y, p: stats.pearsonr(y, p)[0]),
        (m.Spearman(), TIMES, FORECASTS, lambda y, p: stats.spearmanr(y, p)[0]),
        (m.Gini(), TIMES, FORECASTS, lambda y, p: m.Gini()((y - 1e9 + 9).astype("f4"), (p - 1e9).astype("f4"))),
        (m.Concordance(risk=False), TIMES, FORECASTS, lambda y, p: (1 + stats.kendalltau(y, p)[0]) / 2),
        (m.Concordance(), np.c_[TIMES, TIMES], FORECASTS, lambda y, p: (1 + stats.kendalltau(y[:, 0], p)[0]) / 2),
        (m.Coverage(), TIMES, np.c_[FORECASTS - 0.5, FORECASTS + 0.5], lambda y, p: np.mean(np.abs(NOISE) <= 1)),
        (m.Coverage(), TIMES, stats.t(99, loc=FORECASTS), lambda y, p: np.mean(np.abs(p.cdf(y) - 0.5) <= 0.45)),
        (m.CRPS(), TIMES, normal, lambda *_: m.CRPS()(MERIT, stats.norm(FORECASTS - 1e9))),
        (fo.make_metric(sk.max_error, maximize=False), TIMES, FORECASTS, sk.max_error),
        (fo.Gamma().metric(m.RMSE()), TIMES, np.log(FORECASTS), lambda y, p: sk.root_mean_squared_error(y, np.exp(p))),
    ]:  # fmt: skip
        assert metric(y, scores) == pytest.approx(expected(y, scores), rel=1e-5), metric
    deadlines = np.where(NOISE > 0, TIMES, TIMES + 1)
    expected = np.mean(np.where(NOISE > 0, np.abs(TIMES - FORECASTS), 0))
    assert overrun()(TIMES, FORECASTS, row_data={"deadline": deadlines}) == pytest.approx(expected, rel=1e-5)


@pytest.mark.any_xgboost
@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_a_metric_hardly_changes_where_float64_hardly_differs(metric):
    y, scores = metric_data(metric)
    y = np.floor(y) if isinstance(metric, m.QuadraticKappa) else y
    assert metric(y, scores.astype(np.float64) * (1 - 1e-10)) == pytest.approx(metric(y, scores), rel=1e-6)
    with pytest.raises(ValueError, match="nan in row 3"):
        metric(np.where(np.arange(len(y)) == 3, np.nan, y), scores.astype(np.float64) * (1 - 1e-10))


@pytest.mark.parametrize(
    "column",
    [
        20240101 + np.arange(6),
        2**62 + np.arange(6),
        [2**70 + i for i in range(6)],
        np.datetime64("2024-01-01") + np.arange(6),
        pd.Series(list("abcabd"), dtype="category"),
        np.arange(6) / 10,
        np.arange(6) > 2,
    ],
    ids=lambda column: str(np.asarray(column).dtype),
)
def test_a_metrics_function_gets_a_columns_own_values(column):
    seen, zeros = [], np.zeros(6, "float32")
    metric = fo.make_metric(lambda y, prediction, day: seen.append(day) or 0, maximize=True)
    data = fo.attach(matrix(zeros), day=column)
    metric(zeros, data)
    metric(zeros, zeros, row_data={"day": column})
    metric(zeros, fo.attach(lgb.Dataset(X[:6], zeros, params=QUIET).construct(), day=column))
    for found in seen:
        assert found.dtype == np.asarray(column).dtype and found.tolist() == np.asarray(column).tolist()
    assert len(seen) == 3 and len(set(fo.attached(data)["day"])) == len(set(column))


@pytest.mark.parametrize("masked", [0, 1])
def test_a_masked_float64_value_is_missing_like_any_other(masked):
    arrays = [np.array([0.0, 1, 2, 1]), np.array([0.1, 1.1, 1.9, 0.2])]
    arrays[masked] = np.ma.array(arrays[masked], mask=[0, 0, 1, 0])
    place_of_missing = fo.make_metric(lambda *given: np.isnan(given[masked]).argmax(), maximize=False)
    assert place_of_missing(*arrays) == 2
    with pytest.raises(ValueError, match="nan in row 2"):
        m.QuadraticKappa()(*arrays)


def test_a_metrics_function_gets_the_queries():
    seen, y, ids = [], labels("binary"), 7 * families.GROUPS + 3
    metric = fo.make_metric(lambda y, prediction, qid, sample_weight: seen.append(qid) or 0, maximize=True)
    metric(y, xgb.DMatrix(X, y, qid=ids, weight=np.arange(100.0)))
    metric(y, fo.attach(xgb.DMatrix(X, y, qid=ids), qid=ids))
    ranker = fo.XGBRanker(objective=fo.LambdaRank(), eval_metric=metric, n_estimators=1)
    ranker.fit(X, y, qid=ids, eval_set=[(X[:60], y[:60])], eval_qid=[ids[:60]], verbose=False)
    for found, expected in zip(seen, (families.GROUPS, ids, ids[:60]), strict=True):
        assert_array_equal(found, expected)


class OnGpu:
    """It behaves as a CuPy array does, which needs a GPU to exist."""

    __cuda_array_interface__ = {}
    shape, ndim = (3,), 1

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


def test_data_on_a_gpu_is_refused_with_the_cure():
    y = np.zeros(3)
    for call in (
        lambda: m.RMSE()(OnGpu(), y),
        lambda: fo.Huber()(y, OnGpu()),
        lambda: fo.Huber().value(y, y, OnGpu()),
        lambda: fo.Huber().predict(OnGpu()),
        lambda: m.AUC(by="day")(y, y, row_data={"day": OnGpu()}),
        lambda: fo.attach(matrix(y), cost=OnGpu()),
    ):
        with pytest.raises(ValueError, match=r"must not be on a GPU.*\.get\(\)"):
            call()


@fo.custom_loss(link="logit")
def own_logistic(y, margin):
    return np.logaddexp(0, margin) - y * margin


SHARES = special.expit(MERIT / 2 + NOISE / 2)


@pytest.mark.parametrize("level", [20, -20, 100])
@pytest.mark.parametrize(
    "loss, y",
    [
        (fo.Poisson(), labels("count")),
        (fo.Gamma(), labels("positive")),
        (fo.AFT(), families.CENSORED),
        (fo.Logistic(), labels("binary")),
        (own_logistic(), labels("binary")),
        pytest.param(fo.distributions.Beta(fit_spread=False), SHARES, marks=needs_starts),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_constant_in_the_offset_changes_nothing(loss, y, level):
    loss, models = loss.with_offset("shift"), []
    near, far = ({"shift": X[:, 4] / 4 + constant} for constant in (0, level))
    moved = np.atleast_1d(loss.intercept(y, row_data=near) - loss.intercept(y, row_data=far))
    assert_allclose(moved, [level, 0][: len(moved)], atol=2e-3)
    for train, row_data in ((fo.train, near), (fo.train, far), (xgb.train, far)):
        model = train({"eta": 0.1, "max_depth": 2}, fo.attach(xgb.DMatrix(X, y), **row_data), 3, obj=loss)
        models.append(loss.value(y, problems.margins(model), row_data=row_data))
    assert_allclose(models, models[0], rtol=1e-4)


def test_a_start_beyond_the_base_scores_range_is_stored_or_refused(tmp_path):
    y, loss = labels("count"), fo.Poisson().with_offset("log_seconds")
    data = fo.attach(xgb.DMatrix(X, y), log_seconds=np.full(len(y), np.log(3e7)))
    model = fo.train({}, data, 2, obj=loss, xgb_model=fo.train({"eta": 0.01}, data, 1, obj=loss))
    (rates,) = problems.predict_without_fastobj([model], tmp_path)
    assert 3e7 * rates.mean() == pytest.approx(y.mean(), rel=0.05)
    with pytest.raises(ValueError, match="cannot store the start value, a margin of -16. Use fastobj.train"):
        loss.params(data)
    with pytest.raises(ValueError, match="cannot store the start value.* Leave base_score out"):
        fo.train({"base_score": 1e-7}, data, 2, obj=loss)
    dropping = fo.train({"booster": "dart", "rate_drop": 0.5}, data, 5, obj=loss)
    assert 3e7 * dropping.predict(data).mean() == pytest.approx(y.mean(), rel=0.05)
    with pytest.raises(ValueError, match="cannot store the start value.* Use plain trees"):
        fo.train({"multi_strategy": "multi_output_tree"}, data, 2, obj=loss)


def test_a_start_is_found_far_from_the_labels_mean():
    shares = SHARES * 1e-9
    assert special.expit(fo.distributions.Beta().intercept(shares)[0]) == pytest.approx(shares.mean(), rel=0.02)
    times, loss = np.exp(2 * MERIT), fo.AFT(distribution="extreme", scale=0.01)
    expected = loss.scale * (special.logsumexp(np.log(times) / loss.scale) - np.log(len(times)))
    assert loss.intercept(times) == pytest.approx(expected, rel=1e-5)
    assert loss.intercept(-times) == pytest.approx(np.log(times).mean(), abs=1e-5)


DAYS = np.arange(len(X)) // 70


@pytest.mark.parametrize("gap", [0, 100])
def test_folds_by_time_are_cut_between_days(gap):
    seen, loss = [], fo.GroupSquaredError(by="day")

    def note(training, test, params):
        seen.append([fo.attached(part)["row"].astype(int) for part in (training, test)])
        return training, test, params

    columns, options = {"day": DAYS, "row": np.arange(len(X))}, {"folds": TimeSeriesSplit(3, gap=gap), "fpreproc": note}
    fo.cv({}, fo.attach(xgb.DMatrix(X, MERIT), **columns), 1, obj=loss, **options)
    fo.lightgbm.cv(QUIET, fo.attach(lgb.Dataset(X, MERIT), **columns), 1, obj=loss, **options)
    for training, test in seen:
        assert gap < test.min() - training.max() <= gap + 70 and training.min() == 0
        assert all(np.isin(DAYS, DAYS[rows]).sum() == len(rows) for rows in (training, test))
    for folds in (seen[:3], seen[3:]):
        assert_array_equal(np.concatenate([test for _, test in folds]), np.arange(490, len(X)))


def test_folds_by_time_that_cannot_be_moved_get_advice_that_keeps_the_order():
    loss = fo.GroupSquaredError(by="day")
    for days, folds, advice in [
        (DAYS, list(TimeSeriesSplit(3).split(X)), "To keep time in order"),
        (np.arange(len(X)) % 9, TimeSeriesSplit(3), "To keep time in order"),
        (DAYS // 20, TimeSeriesSplit(3), "no whole query"),
        (DAYS, KFold(3), "GroupKFold"),
    ]:
        with pytest.raises(ValueError, match=advice):
            fo.cv({}, fo.attach(xgb.DMatrix(X, MERIT), day=days), 1, obj=loss, folds=folds)


@pytest.mark.parametrize("loss", [fo.SquaredError(), fo.AbsoluteError(), fo.GroupSquaredError(by="day")], ids=repr)
def test_labels_train_up_to_their_limit_and_are_refused_past_it(loss):
    y = MERIT / np.abs(MERIT).max()
    row = np.abs(MERIT).argmax()
    for limit, train in (
        (1e15, lambda y: problems.margins(fo.train({}, fo.attach(xgb.DMatrix(X, y), day=DAYS), 9, obj=loss))),
        (1e30, lambda y: fo.lightgbm.train(QUIET, fo.attach(lgb.Dataset(X, y), day=DAYS), 9, obj=loss).predict(X)),
    ):
        assert np.corrcoef(train(y * limit).astype(np.float64) / limit, y)[0, 1] > 0.95
        with pytest.raises(ValueError, match=f"in row {row} is past the limit of 1e.{np.log10(limit):.0f}"):
            train(y * limit * 2)


def test_what_gave_a_wrong_number_is_refused():
    huge, quantiles = 3e38 * np.sign(MERIT), fo.Quantile(alpha=(0.1, 0.9))
    for call, message in [
        (lambda: m.RMSE()(np.zeros(12), np.zeros((6, 2))), "shapes disagree"),
        (lambda: fo.Huber().value(np.zeros(12), np.zeros((6, 2))), "shapes disagree"),
        (lambda: quantiles.metric(m.AUC()), "for the score of a class"),
        (lambda: quantiles.metric(m.Accuracy()), "for the score of a class"),
        (lambda: fo.lightgbm.train(QUIET, lgb.Dataset(X, MERIT), obj=quantiles, feval=sk.f1_score), "of a class"),
        (lambda: fo.GroupSquaredError().grad_hess(huge, -huge, row_data={"qid": DAYS}), "not finite in row"),
        (lambda: fo.GroupSoftmax().grad_hess(1e12 * IS_POSITIVE, 0, 1e30 * WEIGHTS, row_data={"qid": DAYS}), "finite"),
        (lambda: fo.Softmax(n_classes=10**9), "n_classes is 1,000,000,000, and the limit is 100,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.timeout(30)
def test_a_query_with_too_many_pairs_is_refused_at_once():
    y, row_data = np.arange(2_000_000) % 3, {"qid": np.zeros(2_000_000, int)}
    with pytest.raises(
        ValueError, match="2,000,000 rows has 2e.12 pairs, and the limit is 4.29e.09. Give a smaller k="
    ):
        fo.LambdaRank(k=None).grad_hess(y, 0, row_data=row_data)
    assert fo.LambdaRank(k=4).grad_hess(y, 0, row_data=row_data)[0].any()


@pytest.mark.parametrize("loss", [fo.LambdaRank(k=None), fo.Poisson()], ids=repr)
def test_a_long_call_comes_back_to_python_between_tasks(loss, monkeypatch, launches):
    random, row_data = np.random.default_rng(0), {"qid": np.arange(200_000) // 50}
    y, margins = random.integers(0, 4, 200_000), random.normal(size=200_000).astype("float32")
    expected = loss.grad_hess(y, margins, row_data=row_data), loss.value(y, margins, row_data=row_data)
    at_once = len(launches)
    monkeypatch.setattr(threads, "_WORK_AT_A_TIME", 1000)
    np.testing.assert_equal(
        (loss.grad_hess(y, margins, row_data=row_data), loss.value(y, margins, row_data=row_data)), expected
    )
    assert len(launches) > 2 * at_once + 10
    with pytest.raises(ValueError, match="in row 70000"):
        loss.grad_hess(np.where(np.arange(len(y)) == 70_000, -1, y), margins, row_data=row_data)
