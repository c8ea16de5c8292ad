import contextlib

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
import xgboost.dask
from dask.distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
from fastobj import metrics as m
from fastobj._training.choosing import runs
from tests.helpers import across_rows, families, problems
from tests.helpers.ordered_references import bounds_of, grouped_matrix, labels_for
from tests.helpers.problems import WEIGHTS, X, labels
from tests.helpers.references import XGBOOST

pytestmark = pytest.mark.timeout(120)

QID = np.arange(len(X)) // 20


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


def sharded(client, y, cut, row_data=None, **columns):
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
    return fo.attach(dmatrix, **{name: placed(column) for name, column in row_data.items()}) if row_data else dmatrix


def in_parts(client, parts, y, row_data=None, kind=xgb.dask.DaskDMatrix, n_workers=2, **columns):
    """Each list of rows is a partition. They go to the workers in turn."""
    workers = sorted(client.nthreads())[:n_workers]

    def placed(array):
        pieces = [da.from_array(array[rows], chunks=-1, name=False) for rows in parts]
        pieces = [client.persist(piece, workers=[workers[i % n_workers]]) for i, piece in enumerate(pieces)]
        wait(pieces)
        return da.concatenate(pieces)

    dmatrix = kind(client, placed(X), placed(y), **{name: placed(column) for name, column in columns.items()})
    return fo.attach(dmatrix, **{name: placed(column) for name, column in (row_data or {}).items()})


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
        if "era" in problem.row_data:  # each on one worker
            parts = [np.flatnonzero(problem.row_data["era"] == era) for era in range(7)]
            dtrain = in_parts(client, parts, problem.y, problem.row_data)
        else:
            qid = {} if problem.qid is None else {"qid": problem.qid}
            dtrain = sharded(client, problem.y, 200, problem.row_data, **qid)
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


EXPOSURE = np.random.default_rng(1).uniform(0.05, 3, len(X))
CLAIMS = np.random.default_rng(2).poisson(0.4 * EXPOSURE * np.exp(X[:, 0] / 2)).astype("float32")
POLICIES = {"log_exposure": np.log(EXPOSURE)}
UNEVEN = np.split(np.argsort(EXPOSURE), [900, 950, 1500, 1510, 1990])


@pytest.mark.parametrize("train", [fo.dask.train, xgb.dask.train])
@pytest.mark.parametrize("kind", [xgb.dask.DaskDMatrix, xgb.dask.DaskQuantileDMatrix])
def test_an_offset_reaches_each_worker_with_its_rows(client, kind, train):
    loss, dtrain = fo.Poisson().with_offset("log_exposure"), in_parts(client, UNEVEN, CLAIMS, POLICIES, kind)
    on_one_worker = in_parts(client, UNEVEN[::-1], CLAIMS, POLICIES, n_workers=1)
    assert (len(dtrain.worker_map), len(on_one_worker.worker_map)) == (2, 1)
    evals = [(dtrain, "train"), (on_one_worker, "valid")]
    result = train(client, {"objective": "count:poisson"}, dtrain, 5, obj=loss, evals=evals, verbose_eval=False)
    assert problems.base_score(result["booster"]) == pytest.approx(CLAIMS.sum() / EXPOSURE.sum(), rel=1e-5)
    expected = loss.value(CLAIMS, problems.margins(result["booster"]), row_data=POLICIES)
    assert [log["Poisson"][-1] for log in result["history"].values()] == pytest.approx([expected] * 2, rel=1e-5)
    assert fo.loss_of(result["booster"]) == loss


@fo.custom_metric
def strays(y, prediction, same):
    return y != same


@pytest.mark.parametrize("as_frame", [False, True])
def test_many_partitions_of_one_size_keep_their_order(client, as_frame):
    y = np.arange(len(X), dtype="float32")
    if as_frame:
        frame = dd.from_pandas(pd.DataFrame({"x": X[:, 0], "y": y, "twice": 2 * y}), npartitions=25)
        features, label, same = frame[["x"]], frame["y"], frame["twice"] / 2
    else:
        features, label, same = da.from_array(X, (80, -1)), da.from_array(y, 80), da.from_array(2 * y, 80) / 2
    dtrain = fo.attach(fo.attach(xgb.dask.DaskDMatrix(client, features, label), same=same), other=label)
    result = xgb.dask.train(client, {}, dtrain, 1, custom_metric=strays(), evals=[(dtrain, "t")], verbose_eval=False)
    assert result["history"]["t"]["strays"] == [0]
    assert_allclose(
        xgb.dask.predict(client, result["booster"], dtrain).compute(),
        result["booster"].inplace_predict(features.compute()),
    )


@pytest.mark.skipif(XGBOOST < (3, 0), reason="it refuses queries that are not sorted")
def test_columns_follow_the_rows_that_xgboost_sorts_by_query(client):
    y, qid = np.arange(len(X), dtype="float32"), np.random.default_rng(0).permutation(len(X)) // 100
    dtrain = in_parts(client, UNEVEN, y, {"same": y}, n_workers=1, qid=qid)
    assert trained(client, dtrain, {"disable_default_eval_metric": 1}, custom_metric=strays())[1] == [0]


def test_partitions_that_do_not_line_up_are_refused(client):
    frame = dd.from_pandas(pd.DataFrame({"x": X[:, 0], "y": CLAIMS}), npartitions=4)
    dtrain = xgb.dask.DaskDMatrix(client, frame[["x"]], frame["y"])
    backwards = dd.from_pandas(pd.Series(EXPOSURE, index=np.arange(len(X))[::-1]), npartitions=4, sort=False)
    for column, message in [
        (da.from_array(EXPOSURE, 400), "has 5 partitions, but the matrix 4"),
        (da.from_array(EXPOSURE, [(500, 499, 501, 500)]), r"partition [12], has (499|501) rows, but the matrix 500"),
        (backwards, "another index"),
        (da.from_array(X, (500, 2)), "whole rows"),
        (da.from_array(EXPOSURE + 1j, 500), "real numbers"),
        (EXPOSURE, "must be a Dask array or series"),
    ]:
        with pytest.raises((ValueError, TypeError), match=f"'cost'.*{message}"):
            fo.attach(dtrain, cost=column)
    with pytest.raises(ValueError, match="the per-row column 'cost' is missing"):
        fo.dask.train(client, {}, dtrain, obj=families.costly())


@fo.custom_loss
def capped(y, margin, cap):
    return np.where(cap > 1, 2.0, 1.0) * (margin - y) ** 2


def test_a_nan_on_one_worker_fails_all_of_them(client):
    y = labels("real")
    dtrain = sharded(client, y, 200, {"cap": np.where(y == y.max(), np.nan, 0)})
    with pytest.raises(ValueError, match="'cap' is NaN in 1 row"):
        fo.dask.train(client, {}, dtrain, 2, obj=capped())


def test_a_worker_with_no_rows_learns_the_width_of_a_column(client):
    y, row_data, loss = labels("classes"), {"prior": X[:, 2:5] / 3}, fo.Softmax().with_offset("prior")
    evals = [(sharded(client, y, 0, row_data), "set")]
    result = fo.dask.train(client, {}, sharded(client, y, 200, row_data), 2, obj=loss, evals=evals, verbose_eval=False)
    expected = loss.value(y, problems.margins(result["booster"]), WEIGHTS, row_data=row_data)
    assert result["history"]["set"]["Softmax"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("train", [fo.dask.train, xgb.dask.train])
@pytest.mark.parametrize(
    "names",
    [QID.astype(str).astype(object), QID + 2**60, np.datetime64("2024-01-01") + QID],
    ids=lambda a: str(a.dtype),
)
def test_groups_by_a_column_are_whole_or_refused(client, names, train):
    y, loss, rows = labels("real"), fo.GroupSquaredError(by="day"), np.arange(len(X))
    whole = in_parts(client, np.split(rows, [200, 1900]), y, {"day": names})
    result = train(client, {}, whole, 2, obj=loss, evals=[(whole, "set")], verbose_eval=False)
    expected = loss.value(y, problems.margins(result["booster"]), row_data={"day": names})
    assert result["history"]["set"]["GroupSquaredError"][-1] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match=f"the group with the day {names[210]} spans workers"):
        train(client, {}, in_parts(client, np.split(rows, [210]), y, {"day": names}), 2, obj=loss)


def test_a_query_in_two_partitions_of_one_worker_is_one_query(client):
    y, parts, metric = labels("classes"), np.array_split(np.arange(len(X)), 15), m.NDCG(k=10)
    dtrain = in_parts(client, parts, y, kind=xgb.dask.DaskQuantileDMatrix, n_workers=1, qid=QID // 10)
    margins, (logged,) = trained(client, dtrain, {"max_depth": 1}, obj=fo.LambdaRank(), custom_metric=metric)
    assert logged == pytest.approx(metric(y, margins, row_data={"qid": QID // 10}), rel=1e-6)


ASYNCHRONOUSLY = """
    import asyncio
    import dask.array as da, xgboost.dask, fastobj.dask
    from dask.distributed import Client, LocalCluster

    costly = fastobj.custom_loss(lambda y, margin, cost: cost * (margin - y) ** 2)

    async def train():
        options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "asynchronous": True}
        async with LocalCluster(n_workers=1, processes=False, **options) as cluster:
            async with Client(cluster, asynchronous=True) as client:
                X = da.random.default_rng(0).normal(size=(2000, 3), chunks=(1000, 3))
                dtrain = await xgboost.dask.DaskDMatrix(client, X, X[:, 0])
                dtrain = await fastobj.attach(dtrain, cost=1 + X[:, 1] ** 2)
                options = {"evals": [(dtrain, "d")], "early_stopping_rounds": 3, "verbose_eval": False}
                options |= {"obj": costly(), "custom_metric": fastobj.metrics.R2()}
                return await fastobj.dask.train(client, {}, dtrain, 10, **options)

    print(asyncio.run(train())["booster"].best_iteration)
"""


def test_an_asynchronous_client_attaches_and_stops_in_the_right_direction():
    """In a process of its own: a second event loop here can keep the module's cluster from closing."""
    assert problems.run_python(ASYNCHRONOUSLY).split()[-1] == "9"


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
    shares = np.split(np.argsort(y, kind="stable"), [cut])  # which are sorted, and so have runs of three
    held = np.concatenate([rows[runs(len(rows), 0.15, 0, round(0.15 * len(rows) / 3) + 1)] for rows in shares])
    slope = loss.grad_hess(y[held], margins[held], WEIGHTS[held])[0].reshape(300, -1)[:, -1].mean()
    assert abs(slope) < 0.01


@pytest.mark.parametrize(
    "loss, params",
    [
        (fo.Quantile(alpha=0.8), {}),
        pytest.param(fo.distributions.Normal(), {}, marks=problems.needs_starts),
        pytest.param(fo.distributions.Normal(), {"monotone_constraints": "(1,0,0,0,0)"}, marks=problems.needs_starts),
    ],
    ids=repr,
)
@pytest.mark.parametrize("train", [fo.dask.train, xgb.dask.train])
def test_one_workers_checkpoint_is_a_finished_model_that_resumes(client, train, loss, params, tmp_path):
    def trained(n_rounds, **options):
        return train(client, params, dtrain, n_rounds, obj=loss, **options)["booster"]

    dtrain = in_parts(client, np.split(np.arange(len(X)), [1200]), labels("real"))
    whole = trained(6, callbacks=[xgb.callback.TrainingCheckPoint(tmp_path, interval=3)])
    checkpoint = xgb.Booster(model_file=tmp_path / "model_3.ubj")
    assert_allclose(problems.margins(checkpoint), problems.margins(trained(4)), atol=1e-4)
    resumed = trained(6 - checkpoint.num_boosted_rounds(), xgb_model=checkpoint)
    assert_allclose(problems.margins(resumed), problems.margins(whole), atol=1e-4)


def test_copies_of_a_row_on_two_workers_are_held_back_together(client):
    y, loss, rows = labels("real"), fo.Quantile(alpha=0.9), np.arange(1200)
    dtrain = in_parts(client, [rows, np.random.default_rng(0).permutation(rows)], y)
    boosters = [fo.dask.train(client, {"seed": seed}, dtrain, 40, obj=loss)["booster"] for seed in range(3)]
    assert 0.86 < np.mean([y[1200:] <= problems.margins(booster)[1200:] for booster in boosters]) < 0.94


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
    assert list(result["booster"].attributes()) == ["fastobj_loss"]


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


@pytest.mark.parametrize("n_workers", [2, 1], ids=["both", "a worker with no rows"])
@pytest.mark.parametrize(
    "loss",
    [
        across_rows.equal_means(),
        fo.Huber() + across_rows.pearson(),
        fo.custom_loss(groups={"bag": ("bag", "member")})(across_rows.running_total.__wrapped__)(),
    ],
    ids=repr,
)
def test_a_loss_across_rows_trains_as_on_one_machine(client, loss, n_workers):
    """Nearly all members are on one worker. The noise that starts a correlation differs, and so its model does too."""
    y, row_data = labels("real"), {"bag": QID, "member": (X[:, 0] > 0) & (np.arange(len(X)) < 500)}
    dmatrix = in_parts(client, np.split(np.arange(len(X)), [400]), y, row_data, n_workers=n_workers, weight=WEIGHTS)
    result = fo.dask.train(client, {"max_depth": 2}, dmatrix, 8, obj=loss, evals=[(dmatrix, "set")], verbose_eval=False)
    alone = fo.train({"max_depth": 2}, fo.attach(problems.dmatrix("real"), **row_data), 8, obj=loss)
    found, expected = (
        loss.value(y, problems.margins(x), WEIGHTS, row_data=row_data) for x in (result["booster"], alone)
    )
    assert [*result["history"]["set"].values()][0][-1] == pytest.approx(found, rel=1e-5)
    assert found == pytest.approx(expected, rel=0.03)
    assert_allclose(problems.base_score(result["booster"]), problems.base_score(alone), rtol=0.01)


@pytest.mark.parametrize("groups", [("bag", "month"), {"bag": "bag", "month": ("month", "year")}], ids=str)
def test_any_grouping_of_a_formula_that_spans_workers_is_refused(client, groups):
    row_data = {"bag": QID, "month": QID // 3, "year": QID // 36}
    dmatrix = in_parts(client, np.split(np.arange(len(X)), [400]), labels("real"), row_data)
    with pytest.raises(ValueError, match=r"the group with the .*month.* \(?6(, 0\))? spans workers"):
        fo.dask.train(client, {}, dmatrix, 2, obj=fo.custom_loss(groups=groups)(across_rows.hierarchy.__wrapped__)())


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
    with pytest.raises(ValueError, match="the groups 'era' are missing"):
        trained(client, sharded(client, y, 200), {}, custom_metric=m.AUC(by="era"))
    with pytest.raises(ValueError, match="Cox.* orders all rows at once"):
        trained(client, sharded(client, y + 1, 200), {}, obj=fo.Cox())
    for metric in (m.AveragePrecision(), m.KS(), m.Gini(), m.Capture(), m.Spearman(), m.Concordance(risk=True)):
        with pytest.raises(ValueError, match="orders all rows at once"):
            trained(client, sharded(client, y, 200), {}, custom_metric=metric)


@pytest.mark.parametrize("cut", [1800, 2000], ids=["90 and 10", "a worker with no rows"])
@pytest.mark.parametrize("name", ["rmse", "auc"])
def test_the_workers_margins_beside_a_base_margin_are_the_models(client, cut, name):
    y, given, params = labels("binary"), X[:, 3] / 2, {"eval_metric": name}
    dtrain = sharded(client, y, cut, base_margin=given)
    options = {"evals": [(dtrain, "t")], "custom_metric": fo.metrics.LogLoss(), "verbose_eval": False}
    result = fo.dask.train(client, params, dtrain, 12, obj=fo.Logistic(), **options)
    found, log = result["booster"].predict(xgb.DMatrix(X, base_margin=given)), result["history"]["t"]
    assert log[fo.metrics.LogLoss().name][-1] == pytest.approx(fo.metrics.LogLoss()(y, found, WEIGHTS), rel=1e-5)
    # XGBoost's AUC is a mean of the workers' own.
    metric, tolerance = (fo.metrics.RMSE(), 1e-5) if name == "rmse" else (fo.metrics.AUC(), 0.01)
    assert log[name][-1] == pytest.approx(metric(y, found, WEIGHTS), rel=tolerance)


@pytest.mark.parametrize("train_cut, valid_cut", [(1800, 200), (2000, 0)], ids=["90 and 10", "a worker with no rows"])
@pytest.mark.parametrize("fewest_bucketed", [100, 10_000])
@pytest.mark.parametrize(
    "loss, kind, metric",
    [(fo.Logistic(), "binary", m.F1(threshold="best")), (fo.Ordinal(), "classes", m.QuadraticKappa(cuts="best"))],
    ids=repr,
)
def test_decisions_and_cuts_cover_all_rows(
    client, monkeypatch, loss, kind, metric, train_cut, valid_cut, fewest_bucketed
):
    monkeypatch.setattr("fastobj.metrics._classes.best_cuts._FEWEST_BUCKETED", fewest_bucketed)
    y = labels(kind)
    dtrain, evals = sharded(client, y, train_cut), [(sharded(client, y, valid_cut), "valid")]
    result = fo.dask.train(client, {}, dtrain, 4, obj=loss, custom_metric=[loss.metric(), metric], evals=evals)
    trained, margins = fo.loss_of(result["booster"]), problems.margins(result["booster"])
    predictions, (value, score) = trained.predict(margins), (log[-1] for log in result["history"]["valid"].values())
    assert [value, score] == pytest.approx(
        [trained.value(y, margins, WEIGHTS), metric(y, predictions, WEIGHTS)], rel=1e-5
    )
    decision = fo.decision_of(result["booster"])
    assert decision(y, result["booster"].inplace_predict(problems.X), WEIGHTS) == pytest.approx(score, rel=1e-5)
    alone = fo.train({}, problems.dmatrix(kind), 4, obj=loss)
    assert value == pytest.approx(fo.loss_of(alone).value(y, problems.margins(alone), WEIGHTS), rel=0.02)
