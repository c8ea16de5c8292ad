import contextlib

import dask
import dask.array as da
import numpy as np
import pytest
import xgboost as xgb
import xgboost.dask
from dask.distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
from fastobj import metrics as m
from fastobj._core.shifts import some_rows

from . import families, problems
from .ordered_references import bounds_of, grouped_matrix, labels_for
from .problems import WEIGHTS, X, labels
from .references import XGBOOST

pytestmark = pytest.mark.timeout(120)


@contextlib.contextmanager
def two_workers(processes):
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, processes=processes, memory_limit=None, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    """Workers in this process share its compiled code. They still get pickles, and talk to each other by sockets."""
    with two_workers(processes=False) as client:
        yield client


def sharded(client, y, cut, **columns):
    """The `cut` lowest labels on one worker and the rest on the other, so that local answers would be far off.

    With `qid`, the first `cut` rows.
    """
    order, workers = np.argsort(columns.get("qid", y), kind="stable"), sorted(client.nthreads())
    columns = columns if "qid" in columns else columns | {"weight": WEIGHTS}

    def placed(array):
        parts = [(rows, worker) for rows, worker in zip(np.split(order, [cut]), workers, strict=True) if len(rows)]
        pieces = [da.from_array(array[rows], chunks=-1, name=False) for rows, _ in parts]
        pieces = [client.persist(piece, workers=[worker]) for piece, (_, worker) in zip(pieces, parts, strict=True)]
        wait(pieces)
        return da.concatenate(pieces)

    dmatrix = xgb.dask.DaskDMatrix(client, placed(X), placed(y), **{k: placed(v) for k, v in columns.items()})
    assert len(dmatrix.worker_map) == 1 + (0 < cut < len(y))
    return dmatrix


@fo.custom_loss(hessian="secant")
def tilted(y, margin, *, slope=3.0):
    return np.maximum(slope * (margin - y), y - margin)


CASES = [
    (fo.SquaredLogError(link="log"), "positive", [m.RMSE(), m.R2()]),
    (fo.Quantile(alpha=0.95, fit_shift=False), "real", [m.Pinball(alpha=0.95)]),
    (fo.Cauchy(), "real", [m.WAPE()]),
    (fo.Focal(), "binary", [m.MCC()]),
    (fo.Softmax(), "classes", [m.MultiLogLoss(), m.QuadraticKappa()]),
    (tilted(), "real", [m.MAE()]),
    (fo.custom_loss(link="softmax")(lambda y, prediction: np.sum((y - prediction) ** 2, axis=1))(), "classes", []),
]
if XGBOOST >= (3, 4):
    CASES += [(fo.Quantile(alpha=[0.1, 0.9], fit_shift=False), "real", [m.Pinball(alpha=[0.1, 0.9])])]


@pytest.mark.parametrize("loss, kind, metrics", CASES, ids=repr)
@pytest.mark.parametrize("train_cut, valid_cut", [(1800, 200), (2000, 0)], ids=["90 and 10", "a worker with no rows"])
def test_start_value_and_metrics_cover_all_rows(client, loss, kind, metrics, train_cut, valid_cut):
    y = labels(kind)
    dtrain, dvalid = sharded(client, y, train_cut), sharded(client, y, valid_cut)
    evals = [(dtrain, "train"), (dvalid, "valid")]
    result = fo.dask.train(client, {}, dtrain, 4, obj=loss, custom_metric=[loss.metric(), *metrics], evals=evals)
    booster = result["booster"]
    assert_allclose(
        problems.base_score(booster), loss.params(problems.dmatrix(kind))["base_score"], rtol=1e-5, atol=1e-7
    )
    expected = [loss.value(y, problems.margins(booster), WEIGHTS)]
    expected += [metric(y, booster.predict(xgb.DMatrix(X)), WEIGHTS) for metric in metrics]
    for log in result["history"].values():
        assert_allclose([values[-1] for values in log.values()], expected, rtol=1e-5)
    alone = fo.train({}, problems.dmatrix(kind), 4, obj=loss)
    assert expected[0] == pytest.approx(loss.value(y, problems.margins(alone), WEIGHTS), rel=0.05)


@pytest.mark.parametrize("cut", [1800, 2000], ids=["90 and 10", "a worker with no rows"])
def test_xgboosts_own_train_on_dask_is_steered_too(client, cut):
    y = labels("count")
    dtrain, evals = sharded(client, y, cut), [(sharded(client, y, 200), "valid")]
    options = {"obj": fo.Poisson(), "custom_metric": m.R2(), "evals": evals, "early_stopping_rounds": 2}
    found, expected = (train(client, {}, dtrain, 5, **options) for train in (xgb.dask.train, fo.dask.train))
    assert_allclose(problems.margins(found["booster"]), problems.margins(expected["booster"]), atol=1e-5)
    assert_allclose(found["history"]["valid"]["R2"], expected["history"]["valid"]["R2"], rtol=1e-5)
    assert found["booster"].best_iteration == 4


def test_xgboosts_own_regressor_on_dask_refuses_a_link(client):
    model = xgb.dask.DaskXGBRegressor(objective=fo.Poisson(), n_estimators=1)
    with client.as_current(), pytest.raises(ValueError, match="cannot store its log link"):
        model.fit(da.from_array(X, chunks=-1), da.from_array(labels("count"), chunks=-1))


def test_workers_in_processes_of_their_own():
    with two_workers(processes=True) as client:
        test_start_value_and_metrics_cover_all_rows(client, tilted(), "real", [], train_cut=1800, valid_cut=200)


@pytest.mark.parametrize("problem, works", families.cells("Dask"))
def test_the_manuals_table_of_losses(client, problem, works):
    def margins_after_training(problem):
        dtrain = sharded(client, problem.y, 200, **({} if problem.qid is None else {"qid": problem.qid}))
        return problems.margins(fo.dask.train(client, {}, dtrain, families.ROUNDS, obj=problem.loss)["booster"])

    families.assert_cell_holds(problem, works, margins_after_training)


@problems.needs_starts
@pytest.mark.parametrize("train_cut, valid_cut", [(1800, 200), (2000, 0)], ids=["90 and 10", "a worker with no rows"])
@pytest.mark.parametrize(
    "loss, extra", [(fo.distributions.Gamma(), [m.Coverage(), m.CRPS()]), (families.laplace(), [])], ids=repr
)
def test_the_spread_is_shifted_on_all_workers_rows(client, loss, extra, train_cut, valid_cut):
    y = labels("positive")
    other = y * np.random.default_rng(0).lognormal(0, 0.5, len(y)).astype("float32")
    metrics, evals = [m.RMSE(), *extra, loss.metric()], [(sharded(client, other, valid_cut), "valid")]
    options = {"obj": loss, "custom_metric": metrics, "evals": evals, "early_stopping_rounds": 3, "verbose_eval": False}
    result = fo.dask.train(client, {}, sharded(client, y, train_cut), 8, **options)
    best = result["booster"].best_iteration
    margins = problems.margins(result["booster"][: best + 1])
    assert problems.base_score(result["booster"])[0] == pytest.approx(loss.intercept(y, WEIGHTS)[0], rel=1e-3)
    assert abs(loss.grad_hess(other, margins, WEIGHTS)[0][:, 1].mean()) < 1e-3
    for metric in map(loss.metric, metrics):
        assert result["history"]["valid"][metric.name][best] == pytest.approx(metric(other, margins, WEIGHTS), rel=1e-5)


def test_early_stopping_and_saving(client, tmp_path):
    y = labels("count")
    noisier = np.random.default_rng(0).poisson(y).astype("float32")
    options = {"obj": fo.Poisson(), "custom_metric": m.R2(), "early_stopping_rounds": 3, "verbose_eval": False}
    result = fo.dask.train(
        client, {}, sharded(client, noisier, 1800), 200, evals=[(sharded(client, y, 1800), "v")], **options
    )
    booster = result["booster"]
    assert 2 < booster.best_iteration == np.argmax(result["history"]["v"]["R2"]) < 190
    assert_array_equal(problems.predict_without_fastobj([booster], tmp_path)[0], booster.predict(xgb.DMatrix(X)))


@pytest.mark.parametrize("in_evaluation_set", [False, True])
def test_bad_labels_on_one_worker_raise_and_the_cluster_lives_on(client, in_evaluation_set):
    y = labels("count")
    good, bad = sharded(client, y, 200), sharded(client, np.where(np.arange(len(y)) == 7, -3, y), 200)
    with pytest.raises(ValueError, match=r"Poisson\(\): the label -3.0 in row 0 .*on worker"):
        fo.dask.train(client, {}, good if in_evaluation_set else bad, 2, obj=fo.Poisson(), evals=[(bad, "v")])
    assert fo.dask.train(client, {}, good, 2, obj=fo.Poisson())["booster"].num_boosted_rounds() == 2


def test_per_row_data_is_refused(client):
    dtrain, loss = sharded(client, labels("real"), 200), families.costly()
    with pytest.raises(ValueError, match=r"per-row data \(cost\) is not supported on Dask"):
        fo.dask.train(client, {}, dtrain, obj=loss)
    with pytest.raises(TypeError, match="not supported on Dask"):
        fo.attach(dtrain, cost=WEIGHTS)


def test_a_python_metric_is_refused_on_several_workers(client):
    metric, y = fo.make_metric(lambda y, prediction, sample_weight: len(y), maximize=True, name="rows"), labels("real")
    one, two = sharded(client, y, 0), sharded(client, y, 200)
    result = fo.dask.train(client, {}, one, 1, obj=fo.Huber(), custom_metric=metric, evals=[(one, "t")])
    assert result["history"]["t"]["rows"] == [len(y)]
    with pytest.raises(ValueError, match="one worker's rows only"):
        fo.dask.train(client, {}, two, 1, obj=fo.Huber(), custom_metric=metric, evals=[(two, "t")])


@pytest.mark.parametrize("cut", [1800, 2000], ids=["90 and 10", "a worker with no rows"])
@pytest.mark.parametrize(
    "loss", [fo.Quantile(alpha=0.8), pytest.param(fo.distributions.Normal(), marks=problems.needs_starts)], ids=repr
)
def test_rows_are_held_back_on_every_worker_and_alike_each_time(client, loss, cut):
    y, dtrain = labels("real"), sharded(client, labels("real"), cut)
    first, again = (fo.dask.train(client, {}, dtrain, 30, obj=loss)["booster"] for _ in range(2))
    report, margins = fo.held_back(first), problems.margins(first)
    assert (report["rows"], report["of"]) == (300, 2000)
    assert_allclose(problems.margins(again), margins, atol=1e-5)
    shares = np.split(np.argsort(y, kind="stable"), [cut])
    held = np.concatenate([rows[some_rows(len(rows), 0.15)] for rows in shares])
    slope = loss.grad_hess(y[held], margins[held], WEIGHTS[held])[0].reshape(300, -1)[:, -1].mean()
    assert abs(slope) < 0.01


@problems.needs_starts
@pytest.mark.parametrize("cut", [1800, 2000], ids=["90 and 10", "a worker with no rows"])
def test_a_far_label_on_one_worker_is_named_by_all(client, cut):
    y = np.r_[999_999, labels("real")[1:]]
    with pytest.raises(ValueError, match="the label 999999 is far from the others"):
        fo.dask.train(client, {}, sharded(client, y, cut), 5, obj=fo.distributions.Normal())


@problems.needs_starts
def test_a_worker_with_far_labels_alone_reports_no_rows_as_held_back(client):
    y = np.r_[np.linspace(1000, 2000, 20), labels("real")[20:]]
    booster = fo.dask.train(client, {}, sharded(client, y, 1980), 5, obj=fo.distributions.StudentT())["booster"]
    assert fo.held_back(booster)["rows"] == round(0.15 * 1980)


def test_one_workers_negative_label_keeps_the_identity_link_for_all(client):
    for y, is_log in ((labels("positive"), True), (np.r_[-0.5, labels("positive")[1:]], False)):
        booster = fo.dask.train(client, {}, sharded(client, y, 200), 4, obj=fo.SquaredLogError())["booster"]
        margins, alone = (
            problems.margins(booster),
            fo.train({}, xgb.DMatrix(X, y, weight=WEIGHTS), 4, obj=fo.SquaredLogError()),
        )
        assert_allclose(booster.predict(xgb.DMatrix(X)), np.exp(margins) if is_log else margins, rtol=1e-5)
        assert_allclose(problems.base_score(booster), problems.base_score(alone), rtol=1e-5)


@pytest.mark.parametrize("cut", [1800, 2000], ids=["90 and 10", "a worker with no rows"])
def test_the_start_beside_a_base_margin_covers_all_rows(client, cut):
    y, given = labels("count"), 5 + X[:, 0] / 2
    booster = fo.dask.train(client, {"eta": 1e-6}, sharded(client, y, cut, base_margin=given), 2, obj=fo.Poisson())
    found = booster["booster"].predict(xgb.DMatrix(X, base_margin=given))
    assert np.average(found, weights=WEIGHTS) == pytest.approx(np.average(y, weights=WEIGHTS), rel=1e-4)


def test_a_constant_model_warns_on_the_client(client):
    with pytest.warns(UserWarning, match="no tree split.*add up to 2.5e.03"):
        result = fo.dask.train(
            client, {"min_child_weight": 2e3}, sharded(client, labels("real"), 200), 2, obj=fo.SquaredError()
        )
    assert not result["booster"].attributes()


QID = np.arange(len(X)) // 20


def labels_of(value):
    return labels_for(value, X[:, 0], np.random.default_rng(0))


def trained(client, dmatrix, params, **options):
    result = fo.dask.train(client, params, dmatrix, 5, evals=[(dmatrix, "set")], verbose_eval=False, **options)
    return problems.margins(result["booster"]), [values[-1] for values in result["history"]["set"].values()]


@pytest.mark.parametrize("kind, cut", [("binary", 1400), ("binary", 0), ("classes", 200)])
def test_auc_and_pearson_are_those_of_all_rows(client, kind, cut):
    y, loss = labels(kind), fo.Logistic() if kind == "binary" else fo.Softmax()
    metrics = [m.AUC(), m.Pearson()] if kind == "binary" else [m.AUC()]
    margins, logged = trained(client, sharded(client, y, cut), {}, obj=loss, custom_metric=metrics)
    assert_allclose(logged, loss.metric(*metrics)(y, margins, WEIGHTS), atol=1e-6)


def test_auc_of_more_scores_than_cuts_is_within_its_bound(client):
    """Half the workers' scores crowd into a range that equal steps would never divide."""
    random = np.random.default_rng(0)
    scores = np.append(random.normal(size=100_000), 1 + random.normal(size=100_000) / 1000).astype("float32")
    y = (np.argsort(np.argsort(scores)) % 4000 + random.normal(0, 500, len(scores)) > 2000).astype("float32")
    order = np.argsort(y, kind="stable")
    features, label, margin = (da.from_array(c[order], chunks=25_000) for c in (np.tile(scores[:, None], 5), y, scores))
    dmatrix = xgb.dask.DaskDMatrix(client, features, label, base_margin=margin)
    _, logged = trained(client, dmatrix, {"eta": 0}, obj=fo.Logistic(), custom_metric=m.AUC())
    assert logged[0] == pytest.approx(m.AUC()(y, scores), abs=3.1e-5)


@pytest.mark.parametrize(
    "loss", [fo.LambdaRank(), fo.GroupSoftmax(), fo.GroupSquaredError(), fo.Cox(by="qid")], ids=repr
)
@pytest.mark.parametrize("cut", [200, 0])
def test_groups_that_lie_on_one_worker_each(client, loss, cut):
    y = labels_of(loss)
    others = [m.Concordance(by="qid")] if isinstance(loss, fo.Cox) else [m.NDCG(k=5), m.Gini(by="qid")]
    metrics = [loss.metric(), *others, m.Spearman(by="qid")]
    margins, logged = trained(client, sharded(client, y, cut, qid=QID), {}, obj=loss, custom_metric=metrics)
    assert_allclose(logged, loss.metric(*metrics)(y, margins, None, {"qid": QID}), rtol=1e-6)
    alone = problems.margins(fo.train({}, grouped_matrix(y, QID, X=X), 5, obj=loss))
    assert np.corrcoef(margins, alone)[0, 1] > 0.9


def test_aft_covers_all_workers(client):
    y, loss = labels_of(fo.AFT()), fo.AFT(distribution="logistic")
    lower, upper = bounds_of(y)
    lower[y == y.max()] = 0  # only one worker has a row that is censored on the left
    dmatrix = sharded(client, y, 200, label_lower_bound=lower, label_upper_bound=upper)
    margins, logged = trained(client, dmatrix, {"eta": 0}, obj=loss)
    bounds = np.column_stack([lower, upper])
    assert_allclose(margins, loss.intercept(bounds, WEIGHTS), rtol=1e-5)
    assert logged[0] == pytest.approx(loss.value(bounds, margins, WEIGHTS))


def test_what_cannot_be_right_on_workers_is_refused(client):
    y = labels("binary")
    with pytest.raises(ValueError, match="the group with the qid 10 spans workers"):
        trained(client, sharded(client, y, 210, qid=QID), {}, obj=fo.LambdaRank())
    with pytest.raises(ValueError, match="the groups 'qid' are missing"):
        trained(client, sharded(client, y, 200), {}, obj=fo.LambdaRank())
    with pytest.raises(ValueError, match=r"per-row data \(era\)"):
        trained(client, sharded(client, y, 200), {}, custom_metric=m.AUC(by="era"))
    with pytest.raises(ValueError, match="Cox.* orders all rows at once"):
        trained(client, sharded(client, y + 1, 200), {}, obj=fo.Cox())
    for metric in (m.AveragePrecision(), m.KS(), m.Gini(), m.Capture(), m.Spearman(), m.Concordance(risk=True)):
        with pytest.raises(ValueError, match="orders all rows at once"):
            trained(client, sharded(client, y, 200), {}, custom_metric=metric)
