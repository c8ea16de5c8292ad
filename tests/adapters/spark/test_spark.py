import importlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import fastobj as fo
from fastobj import metrics as m
from tests.helpers import families, problems, spark_session, tables
from tests.helpers.problems import WEIGHTS, X, labels
from tests.helpers.references import XGBOOST
from tests.stored.results import of_saved_pipelines
from tests.test_docs import SNIPPETS, run_code
from tests.test_stored import STORED, assert_same, has_our_hessians, writer_of

pytestmark = [
    pytest.mark.spark,
    pytest.mark.timeout(300),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]

FEATURES = [f"f{index}" for index in range(X.shape[1])]
QID = np.arange(len(X)) // 20
INTERNALS = "fastobj._adapters.spark.internals"
HELD_OUT = np.arange(len(X)) % 4 == 0


@pytest.fixture(scope="module")
def spark():
    session = spark_session.start()
    # Small batches, so that columns and queries cross their ends.
    session.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "250")
    yield session
    session.stop()


def frame(spark, y, cut=1800, features=X, **columns):
    """The `cut` lowest labels on one worker and the rest on the other, so that local answers would be far off."""
    table = (
        pd.DataFrame(features)
        .add_prefix("f")
        .assign(features=features.tolist(), label=y, row=np.arange(len(y)), **columns)
    )
    table = table.sort_values("label", kind="stable").assign(worker=(np.arange(len(y)) >= cut).astype("int32"))
    return spark.createDataFrame(table).repartitionById(2, "worker")


def estimator(kind, **params):
    defaults = {"num_workers": 2, "n_estimators": 4, "verbose": False}
    return getattr(fo.spark, f"SparkXGB{kind}")(**defaults | params)


def column(transformed, name="prediction"):
    values = [row[0] for row in transformed.sort("row").select(name).collect()]
    return np.array([getattr(value, "values", value) for value in values])


def last_scores(model, name="train"):
    return [values[-1] for values in getattr(model.training_summary, f"{name}_objective_history").values()]


def tilted():
    return fo.custom_loss(hessian="secant")(lambda y, margin: np.maximum(3 * (margin - y), y - margin))()


@pytest.mark.parametrize(
    "kind, loss, label, metrics",
    [
        ("Regressor", fo.Tweedie(), "count", [m.RMSE(), m.R2()]),
        ("Regressor", fo.Quantile(alpha=0.95, fit_shift=False), "real", [m.Pinball(alpha=0.95)]),
        ("Regressor", tilted(), "real", [m.MAE()]),
        ("Classifier", fo.Focal(), "binary", [m.MCC(), m.AUC()]),
        ("Classifier", fo.Softmax(), "classes", [m.MultiLogLoss()]),
        ("Classifier", fo.Softmax(), "binary", [m.Accuracy()]),
    ],
    ids=repr,
)
def test_start_value_and_metrics_cover_all_rows(spark, kind, loss, label, metrics):
    y = labels(label)
    data = frame(spark, y, weight=WEIGHTS)
    assert data.rdd.glom().map(len).collect() == [1800, 200]
    model = estimator(kind, objective=loss, eval_metric=[loss.metric(), *metrics], weight_col="weight").fit(data)
    booster = model.get_booster()
    start = loss.params(problems.dmatrix(label))["base_score"]
    assert_allclose(problems.base_score(booster), start, rtol=1e-5, atol=1e-7)
    margins = problems.margins(booster)
    assert_allclose(last_scores(model), loss.metric(loss.metric(), *metrics)(y, margins, WEIGHTS), rtol=1e-5)
    found, expected = (
        column(model.transform(data), "prediction" if kind == "Regressor" else "probability"),
        loss.predict(margins),
    )
    assert_allclose(found[:, 1] if found.ndim > expected.ndim else found, expected, rtol=1e-5)


@pytest.mark.parametrize("loss", [fo.AbsoluteError(), fo.Huber(delta=10)], ids=repr)
def test_held_out_loss_on_flights_is_that_of_one_machine(spark, loss):
    features, y = tables.sample("arr_delay", 30_000)
    data, params = frame(spark, y[:20_000], 18_000, features[:20_000]), {"max_depth": 4, "learning_rate": 0.1}
    model = estimator("Regressor", objective=loss, n_estimators=50, **params).fit(data)
    alone = fo.train(params, xgb.DMatrix(features[:20_000], y[:20_000]), 50, obj=loss)
    dtest, boosters = xgb.DMatrix(features[20_000:]), (model.get_booster(), alone)
    ours, theirs = (loss.value(y[20_000:], one.predict(dtest)) for one in boosters)
    assert ours == pytest.approx(theirs, rel=0.02) and ours < 0.98 * loss.value(y[20_000:], loss.intercept(y))


def test_a_quantile_covers_new_flights_and_reports_its_held_back_rows(spark):
    features, y = tables.sample("air_time", 30_000)
    data = frame(spark, y[:20_000], 18_000, features[:20_000])
    first, again = (
        estimator("Regressor", objective=fo.Quantile(alpha=0.9), n_estimators=40, max_depth=3).fit(data)
        for _ in range(2)
    )
    found, repeated = (model.get_booster().predict(xgb.DMatrix(features[20_000:])) for model in (first, again))
    assert 0.88 < np.mean(y[20_000:] <= found) < 0.92
    # It is not quite 15%, since rows that share a rare label are held back together.
    assert fo.held_back(first)["rows"] == fo.held_back(again)["rows"] == 2963
    assert_allclose(repeated, found, rtol=1e-5)


def test_one_workers_checkpoint_is_a_finished_model(spark, tmp_path):
    saving = xgb.callback.TrainingCheckPoint(tmp_path, interval=3)
    model = estimator("Regressor", objective=fo.Quantile(alpha=0.9), callbacks=[saving]).fit(
        frame(spark, labels("real"))
    )
    checkpoint = xgb.Booster(model_file=tmp_path / "model_3.ubj")
    assert_allclose(problems.margins(checkpoint), problems.margins(model.get_booster()), rtol=1e-5)


@pytest.mark.parametrize("on_both", [True, False], ids=["on both workers", "on one worker"])
def test_early_stopping_with_an_offset_and_a_metrics_own_column(spark, on_both):
    exposure, price = np.exp(X[:, 4]), 1 + X[:, 3] ** 2
    y = np.random.default_rng(0).poisson(exposure * np.exp(X[:, 0]))
    held_out = HELD_OUT if on_both else HELD_OUT & (y < 4)
    table = {"log.exposure": np.log(exposure), "weight": price}  # names that Spark or XGBoost could mistake
    metric = fo.custom_metric(name="gain", maximize=True)(
        lambda y, prediction, weight: -weight * (y - prediction) ** 2
    )()
    loss, options = fo.Poisson().with_offset("log.exposure"), {"n_estimators": 300, "early_stopping_rounds": 3}
    options |= {} if on_both else {"features_col": FEATURES}  # on which XGBoost alone fails in that case
    data = frame(spark, y, held_out=held_out, **table)
    model = estimator(
        "Regressor", objective=loss, eval_metric=metric, validation_indicator_col="held_out", **options
    ).fit(data)
    log, best = model.training_summary.validation_objective_history["gain"], model.get_booster().best_iteration
    assert best == np.argmax(log) == len(log) - 4 and best > 0
    predicted = column(model.transform(data)) * exposure
    assert log[best] == pytest.approx(
        metric(y[held_out], predicted[held_out], None, {"weight": price[held_out]}), rel=1e-5
    )
    rate = y[~held_out].sum() / exposure[~held_out].sum()
    assert problems.base_score(model.get_booster()) == pytest.approx(rate, rel=1e-5)


def test_base_margin_and_a_built_in_objective_act_as_in_xgboost(spark):
    y, options = labels("binary"), {"base_margin_col": "margin", "max_depth": 3, "min_child_weight": 5.5}
    data = frame(spark, y, 1000, margin=X[:, 3] / 2, weight=WEIGHTS)
    options |= {"weight_col": "weight"}
    theirs = column(estimator("Classifier", **options).fit(data).transform(data), "probability")
    with_no_start = {"objective": fo.Logistic(), "eval_metric": m.LogLoss(), "base_score": 0.5}
    for params in (with_no_start, {"eval_metric": ["logloss", m.LogLoss()]}):
        model = estimator("Classifier", **options | params).fit(data)
        assert_allclose(column(model.transform(data), "probability"), theirs, atol=1e-5)
        assert_allclose(last_scores(model), m.LogLoss()(y, theirs[:, 1], WEIGHTS), rtol=1e-5)
    started = estimator("Classifier", **options | {"objective": fo.Logistic(), "n_estimators": 1}).fit(data)
    mean = np.average(column(started.transform(data), "probability")[:, 1], weights=WEIGHTS)
    assert mean == pytest.approx(np.average(y, weights=WEIGHTS), abs=0.01)


@pytest.mark.parametrize(
    "objective, weighted", [(fo.LambdaRank(), False), (fo.LambdaRank(), True), ("rank:ndcg", True)]
)
def test_the_ranker_keeps_each_query_whole(spark, objective, weighted):
    y, held_out = labels("classes"), QID % 4 == 0
    data = frame(spark, y, query=np.char.add("q", QID.astype(str)), weight=WEIGHTS[QID], held_out=held_out)
    options = {"qid_col": "query", "validation_indicator_col": "held_out"}
    options |= {"weight_col": "weight"} if weighted else {}
    # Unlike NDCG's, its ties do not rank in the order of the rows, which the shuffle changes.
    metric = m.Spearman(by="qid")
    model = estimator("Ranker", objective=objective, eval_metric=["ndcg@5", metric], n_estimators=20, **options).fit(
        data
    )
    scores = column(model.transform(data))
    for name, rows in (("train", ~held_out), ("validation", held_out)):
        weights = WEIGHTS[np.unique(QID[rows])] if weighted else None
        ndcg, spearman = last_scores(model, name)
        assert spearman == pytest.approx(metric(y[rows], scores[rows], weights, {"qid": QID[rows]}), rel=1e-5)
        assert ndcg == pytest.approx(m.NDCG(k=5)(y[rows], scores[rows], weights, {"qid": QID[rows]}), abs=0.01)


def test_a_loss_across_rows_covers_all_workers(spark):
    @fo.custom_loss(groups={"shop": "shop", "cell": ("shop", "kind")})
    def coupled(y, prediction, day, shop, cell):
        error = prediction - y
        return error**2 + cell.mean(error) ** 2 + shop.cumsum(error, order=day) ** 2 / 100 + np.std(prediction)

    rows = np.arange(len(X))
    row_data = {
        "shop": QID % 37,
        "kind": (rows % 3).astype(str),
        "day": pd.Timestamp(2024, 1, 1) - pd.to_timedelta(rows, "s"),
    }
    data = frame(spark, labels("real"), **row_data)
    model = estimator("Regressor", objective=coupled()).fit(data)
    expected = coupled().value(labels("real"), column(model.transform(data)), row_data=row_data)
    assert last_scores(model) == pytest.approx([expected], rel=1e-5)


def test_groups_of_any_column_and_a_column_for_each_class(spark):
    y, day = labels("real"), pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(X)) % 7, "D")
    loss, data = fo.GroupSquaredError(by="day"), frame(spark, y, day=day)
    model = estimator("Regressor", objective=loss).fit(data)
    expected = loss.value(y, column(model.transform(data)), row_data={"day": day})
    assert last_scores(model) == pytest.approx([expected], rel=1e-5)

    one_day = data.filter(data.day == day[0].to_pydatetime())  # so that one worker has no rows
    model, rows = estimator("Regressor", objective=loss).fit(one_day), day == day[0]
    expected = loss.value(y[rows], column(model.transform(one_day)), row_data={"day": day[rows]})
    assert last_scores(model) == pytest.approx([expected], rel=1e-5)

    y, costs = labels("classes"), 1 + np.abs(X[:, :3])
    loss = fo.custom_loss(link="softmax")(lambda y, prediction, cost: np.sum(cost * (prediction - y) ** 2, axis=1))()
    data = frame(spark, y, cost=costs.tolist())
    model = estimator("Classifier", objective=loss).fit(data)
    expected = loss.value(y, column(model.transform(data), "rawPrediction"), row_data={"cost": costs})
    assert last_scores(model) == pytest.approx([expected], rel=1e-5)


def test_a_pipeline_is_searched_saved_and_loaded(spark, tmp_path):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.evaluation import RegressionEvaluator
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

    data, metrics = frame(spark, labels("real")), ["mae", m.R2()]
    regressor = estimator("Regressor", objective=tilted(), eval_metric=metrics, features_col="vector", max_depth=2)
    Pipeline(stages=[VectorAssembler(inputCols=FEATURES, outputCol="vector"), regressor]).save(str(tmp_path / "p"))
    saved = b"".join(path.read_bytes() for path in (tmp_path / "p").rglob("part-*"))
    assert b"fastobj_json" in saved and b"custom_loss" in saved and b"pickle" not in saved
    pipeline = Pipeline.load(str(tmp_path / "p"))
    loaded = pipeline.getStages()[1]
    assert type(loaded) is type(regressor) and loaded.getOrDefault("arbitrary_params_dict") == {}
    assert [loaded.getOrDefault(name) for name in ("objective", "eval_metric", "max_depth")] == [tilted(), metrics, 2]

    grid = ParamGridBuilder().addGrid(loaded.objective, [fo.Quantile(alpha=0.99), fo.Quantile(alpha=0.5)]).build()
    search = CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=RegressionEvaluator(), numFolds=2)
    found = search.fit(data)
    assert found.avgMetrics[0] > 2 * found.avgMetrics[1]
    assert 0.4 < np.mean(column(found.transform(data)) > labels("real")) < 0.6
    found.bestModel.save(str(tmp_path / "best"))
    best = PipelineModel.load(str(tmp_path / "best")).stages[1]
    assert fo.loss_of(best) == fo.Quantile(alpha=0.5)


def test_an_estimator_that_holds_python_code_is_not_saved(spark, tmp_path):
    for metric, name in ((fo.make_metric(np.dot, maximize=True), "dot"), (["mae", r2_score], "r2_score")):
        with pytest.raises(ValueError, match=f"{name}.*Python"):
            estimator("Regressor", eval_metric=metric).save(str(tmp_path / "estimator"))
    assert not list(tmp_path.iterdir())
    with pytest.raises(TypeError, match=r"Write fastobj.Huber\(\)"):
        estimator("Regressor", objective="Huber").fit(frame(spark, labels("real")))


@pytest.mark.parametrize(
    "archive",
    # XGBoost's own reader fails on the parameters that a major version has dropped.
    [path for path in sorted(STORED.glob("*/*/spark.zip")) if XGBOOST[:1] <= writer_of(path)[1] <= XGBOOST],
    ids=lambda path: str(path.relative_to(STORED)),
)
def test_released_estimators_and_models_open_and_compute_what_they_did(spark, archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected = json.loads(archive.with_suffix(".json").read_text())
    assert_same(of_saved_pipelines(spark, tmp_path), expected, has_our_hessians(archive))


def test_models_load_and_transform_without_fastobj(spark, tmp_path):
    data = frame(spark, labels("binary"), query=QID)
    models = [
        estimator("Regressor", objective=fo.Tweedie(), eval_metric=m.MAE()).fit(data),
        estimator("Classifier", objective=fo.Focal()).fit(data),
        estimator("Ranker", objective=fo.LambdaRank(), qid_col="query").fit(data),
    ]
    data.write.parquet(str(tmp_path / "data"))
    for model in models:
        model.save(str(tmp_path / type(model).__name__))
    # It shadows the real one in the new session and in its workers.
    (tmp_path / "fastobj.py").write_text("raise ImportError('fastobj is not installed')")
    code = """
        import os, runpy, sys, numpy, xgboost.spark
        os.environ["PYTHONPATH"] = os.getcwd()
        data = runpy.run_path(sys.argv[1])["start"]().read.parquet("data")
        for name in sys.argv[2:]:
            rows = getattr(xgboost.spark, name).load(name).transform(data).sort("row").collect()
            numpy.save(name, [row.probability[1] if "probability" in row else row.prediction for row in rows])
    """
    problems.run_python(code, spark_session.__file__, *(type(model).__name__ for model in models), cwd=tmp_path)
    for model in models:
        expected = model.get_booster().predict(xgb.DMatrix(X))
        assert_allclose(np.load(tmp_path / f"{type(model).__name__}.npy"), expected, rtol=1e-5)


def test_a_model_is_continued(spark):
    data, loss = frame(spark, labels("count")), fo.Poisson()
    first = estimator("Regressor", objective=loss).fit(data).get_booster()
    second = estimator("Regressor", objective=loss, xgb_model=first).fit(data).get_booster()
    rows = xgb.DMatrix(X)
    assert second.num_boosted_rounds() == 8
    assert_array_equal(second[:4].predict(rows), first.predict(rows))


def test_a_constant_model_warns_on_the_driver(spark):
    with pytest.warns(UserWarning, match="no tree split"):
        model = estimator("Regressor", objective=fo.Huber(), min_child_weight=1e6).fit(frame(spark, labels("real")))
    assert list(model.get_booster().attributes()) == ["fastobj_loss"]


def test_the_manuals_snippet_runs(spark, tmp_path):
    assert run_code(SNIPPETS["spark"] + "print(rates.count())", tmp_path).splitlines()[-1] == "20000"


# A failed job ends its Python workers, and their compiled code with them. So all failures come last.
@pytest.mark.parametrize("problem, works", sorted(families.cells("Spark"), key=lambda cell: not cell.values[1]))
def test_the_manuals_table_of_losses(spark, problem, works):
    def margins_after_training(problem):
        params = {"objective": problem.loss, "n_estimators": families.ROUNDS}
        params |= {} if problem.qid is None else {"qid_col": "query"}
        data = frame(spark, problem.y, query=families.GROUPS, **problem.row_data)
        return problems.margins(estimator(problem.estimator, **params).fit(data).get_booster())

    families.assert_cell_holds(problem, works, margins_after_training)


def spoilt(values, value):
    return pd.Series(values).astype("Float64").mask(np.arange(len(values)) == 8, value)


@pytest.mark.parametrize(
    "columns, params, message",
    [
        ({"y": spoilt(labels("count"), -3)}, {}, r"the label -3.0 in row \d+ "),
        ({"y": spoilt(labels("count"), -3)}, {"validation_indicator_col": "held_out"}, r"the label -3.0 in row \d+ "),
        ({"y": spoilt(labels("count"), None)}, {}, r"the label in row \d+ is missing"),
        ({"weight": spoilt(WEIGHTS, -1)}, {"weight_col": "weight"}, r"the weight in row \d+ is -1.0"),
        (
            {"shift": spoilt(WEIGHTS, None)},
            {"objective": fo.Poisson().with_offset("shift")},
            "the offset 'shift' is nan",
        ),
        ({"weight": WEIGHTS, "q": QID}, {"weight_col": "weight", "qid_col": "q"}, "a weight belongs to a query"),
    ],
)
def test_a_bad_row_fails_the_job_and_frees_both_workers(spark, columns, params, message):
    data = frame(spark, **{"y": labels("count"), "held_out": HELD_OUT} | columns)
    with pytest.raises(ValueError, match=rf"^Poisson\(\).*: {message}.*\(on worker [01]\)$"):
        estimator("Ranker" if "qid_col" in params else "Regressor", **{"objective": fo.Poisson()} | params).fit(data)
    assert spark.sparkContext.parallelize(range(2), 2).barrier().mapPartitions(list).collect() == [0, 1]


@pytest.mark.parametrize(
    "kind, params, message",
    [
        ("Classifier", {"objective": fo.Huber()}, "no probabilities"),
        ("Regressor", {"objective": fo.Softmax()}, "use fastobj.spark.SparkXGBClassifier"),
        ("Regressor", {"objective": fo.Huber}, r"Huber\(\), not Huber"),
        ("Regressor", {"objective": fo.Huber().with_offset("shift")}, "the per-row column 'shift' is missing"),
        ("Regressor", {"objective": fo.Huber(), "scale_pos_weight": 2}, "cannot honour scale_pos_weight"),
        ("Regressor", {"obj": fo.Huber()}, "give a loss as objective="),
        ("Regressor", {"eval_metric": [m.MAE(), lambda y, prediction: 0]}, "through fastobj.make_metric"),
        ("Ranker", {"qid_col": "row", "eval_metric": m.Spearman(by="f0")}, "by both 'f0' and 'row'"),
    ],
)
def test_refusals(spark, kind, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator(kind, **params).fit(frame(spark, labels("positive")))


def test_a_step_of_xgboosts_fit_that_is_gone_is_our_error(spark, monkeypatch):
    ranker = estimator("Ranker", objective=fo.LambdaRank(), qid_col="qid")
    data = frame(spark, labels("classes"), qid=QID)
    for name in importlib.import_module(INTERNALS)._STEPS.values():
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match=f"{xgb.__version__} .* no {name}"):
            patch.delattr(next(cls for cls in type(ranker).__mro__ if name in vars(cls)), name)
            ranker.fit(data)


@pytest.mark.parametrize("path", ["core.SparkXGBReader", "core.SparkXGBWriter", "data.alias"])
def test_and_so_is_a_name_that_is_read_on_import(path, monkeypatch):
    internals = importlib.import_module(INTERNALS)
    monkeypatch.delattr(f"xgboost.spark.{path}")
    with pytest.raises(RuntimeError, match=f"is not as fastobj expects: .* has no {path.partition('.')[2]}"):
        importlib.reload(internals)


@pytest.mark.parametrize(
    "loss, label, metric",
    [(fo.Ordinal(), "classes", m.QuadraticKappa(cuts="best")), (None, "binary", m.F1(threshold="best"))],
    ids=repr,
)
def test_a_classifier_predicts_with_its_cuts_and_its_decision_also_once_saved(spark, tmp_path, loss, label, metric):
    y, params = labels(label), {"objective": loss} if loss else {}
    data = frame(spark, y, is_valid=HELD_OUT)
    model = estimator("Classifier", eval_metric=metric, validation_indicator_col="is_valid", **params).fit(data)
    model.save(str(tmp_path / "model"))
    transformed = fo.spark.SparkXGBClassifierModel.load(str(tmp_path / "model")).transform(data).cache()
    chances, called = column(transformed, "probability"), column(transformed)
    if loss:
        assert_allclose(chances, fo.loss_of(model).predict(problems.margins(model.get_booster())), atol=1e-6)
    assert_array_equal(called, fo.decision_of(model).decide(chances))
    assert type(metric)()(y[HELD_OUT], called[HELD_OUT]) == pytest.approx(last_scores(model, "validation")[-1])
    with pytest.raises(AssertionError, match="fastobj.spark.SparkXGBClassifierModel"):
        xgb.spark.SparkXGBClassifierModel.load(str(tmp_path / "model"))


def test_a_regressor_of_grades_predicts_the_expected_one(spark):
    model = estimator("Regressor", objective=fo.Ordinal()).fit(data := frame(spark, labels("classes")))
    chances = fo.loss_of(model).predict(problems.margins(model.get_booster()))
    assert_allclose(column(model.transform(data)), chances @ np.arange(3), atol=1e-5)
