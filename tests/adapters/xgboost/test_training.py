import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastobj as fo
from fastobj import metrics as m
from tests.adapters.xgboost.test_xgboost import BUILT_INS, built_in_margins
from tests.helpers import callbacks, problems
from tests.helpers.problems import MATCHING, WEIGHTS, X, dmatrix, labels, margins


@pytest.mark.parametrize("loss, built_in, kind", BUILT_INS, ids=repr)
def test_matches_the_built_in_with_nothing_else_set(loss, built_in, kind):
    booster = fo.train(MATCHING, dmatrix(kind), 10, obj=loss)
    assert type(booster) is xgb.Booster and vars(booster).keys() == vars(xgb.Booster()).keys()
    assert_allclose(margins(booster), built_in_margins(loss, built_in, dmatrix(kind)), atol=1e-4, rtol=0)
    assert_allclose(booster.predict(xgb.DMatrix(X)), loss.predict(margins(booster)), rtol=1e-5)


def test_saved_models_need_no_fastobj(tmp_path):
    models = [fo.train({}, dmatrix(kind), 3, obj=loss) for loss, _, kind in BUILT_INS]
    models += [fo.cv({}, dmatrix("count"), 3, obj=fo.Poisson(), return_models=True)[1][0].model]
    for model, saved in zip(models, problems.predict_without_fastobj(models, tmp_path), strict=True):
        assert_array_equal(saved, model.predict(xgb.DMatrix(X)))


@pytest.mark.parametrize(
    "params, matrix_options",
    [
        ({"base_score": 0.3}, {}),
        ({"base_score": 0.3, "scale_pos_weight": 4}, {}),
        ({"base_score": 0.4}, {"base_margin": X[:, 3]}),
    ],
)
def test_the_users_settings_act_as_with_a_built_in(params, matrix_options):
    dtrain, params = xgb.DMatrix(X, labels("binary"), weight=WEIGHTS, **matrix_options), params | MATCHING
    ours, built_in = (
        fo.train(params, dtrain, 5, obj=fo.Logistic()),
        xgb.train(params | {"objective": "binary:logistic"}, dtrain, 5),
    )
    assert_allclose(margins(ours), margins(built_in), atol=1e-4)


@pytest.mark.parametrize("loss, kind", [(fo.Gamma(), "positive"), (fo.Softmax(), "classes")])
def test_continuing_equals_training_in_one_go(loss, kind, tmp_path):
    first = fo.train({}, dmatrix(kind), 3, obj=loss)
    first.save_model(tmp_path / "first.ubj")
    for source in (first, tmp_path / "first.ubj"):
        continued = fo.train({}, dmatrix(kind), 3, obj=loss, xgb_model=source)
        assert_allclose(margins(continued), margins(fo.train({}, dmatrix(kind), 6, obj=loss)), atol=1e-5)
    with pytest.raises(ValueError, match="model to continue"):
        fo.train({}, dmatrix(kind), 1, obj=fo.Huber(), xgb_model=first)


@pytest.mark.parametrize(
    "params, loss, message",
    [
        ({"objective": "reg:squarederror"}, fo.Logistic(), "logit link"),
        ({"scale_pos_weight": 3}, fo.Focal(), "cannot honour scale_pos_weight"),
        ({"scale_pos_weight": 3}, fo.Logistic(scale_pos_weight=2), "disagrees"),
        ({"num_class": 3}, fo.Logistic(), "not a multiclass loss"),
        ({"num_class": 3}, fo.Softmax(n_classes=4), "disagrees"),
        ({"eval_metric": [m.MAE(), m.MAE()]}, fo.Huber(), "different names"),
    ],
)
def test_conflicts_are_refused(params, loss, message):
    dtrain = dmatrix("binary")
    with pytest.raises(ValueError, match=message):
        fo.train(params, dtrain, 1, [(dtrain, "t")], obj=loss)


def logged(params, obj=None, **options):
    dtrain, log = dmatrix("binary"), {}
    booster = fo.train(params, dtrain, 2, evals=[(dtrain, "t")], obj=obj, evals_result=log, **options)
    return {name: values[-1] for name, values in log["t"].items()}, margins(booster)


def test_each_metric_gets_what_it_should():
    def lowest(predt, dtrain):
        return "lowest", predt.min()

    def lowest_margin(y, margin, sample_weight):
        return margin.min()

    loss, built_in = (
        fo.Logistic(),
        [("objective", "binary:logistic"), ("eval_metric", "auc"), ("eval_metric", "logloss")],
    )
    for params, obj in ((built_in, loss), (built_in, None), (built_in, callbacks.logistic)):
        plain = fo.make_metric(lowest_margin, maximize=False, name="lowest", takes_margin=True) if obj else lowest
        log, margin = logged(
            params, obj, custom_metric=[m.LogLoss(), plain, loss.metric(m.Brier(), m.F1()), loss.metric()]
        )
        assert list(log) == ["auc", "logloss", "LogLoss", "lowest", "Brier", "F1", "Logistic"]
        assert log["LogLoss"] == pytest.approx(log["logloss"]) == log["Logistic"]
        assert log["Brier"] == pytest.approx(m.Brier()(labels("binary"), expit(margin), WEIGHTS))
        assert log["lowest"] == pytest.approx(margin.min() if obj else expit(margin.min()))
    log, margin = logged({}, fo.Huber(), feval=lowest)
    assert log["lowest"] == margin.min()
    assert list(logged({}, loss)[0]) == ["Logistic"]
    assert list(logged({"eval_metric": "auc"}, loss)[0]) == ["auc"]


@pytest.mark.parametrize("params, obj", [({"objective": "binary:logistic"}, None), ({}, callbacks.logistic)])
def test_other_objectives_pass_through(params, obj):
    dtrain, log = dmatrix("binary"), {}
    expected = xgb.train(params, dtrain, 2, evals=[(dtrain, "t")], obj=obj, evals_result=log)
    found, margin = logged(params, obj)
    assert found == {name: values[-1] for name, values in log["t"].items()}
    assert_array_equal(margin, margins(expected))


@pytest.mark.parametrize(
    "metric, loss, y",
    [
        (m.F1(), fo.Logistic(), labels("binary")),
        (m.R2(), fo.Huber(), labels("real")),
        (m.MAPE(), fo.Gamma(), labels("positive")),
        (m.MSE(), fo.AbsoluteError(), labels("positive") * 1e-4),
    ],
)
@pytest.mark.parametrize("own_callback", [False, True])
def test_early_stopping_finds_the_best_round(metric, loss, y, own_callback):
    dtrain, dvalid = xgb.DMatrix(X[:1400], y[:1400]), xgb.DMatrix(X[1400:], y[1400:])
    stopping = {"callbacks": [xgb.callback.EarlyStopping(rounds=10)]} if own_callback else {"early_stopping_rounds": 10}
    booster = fo.train({"eta": 0.1}, dtrain, 400, evals=[(dvalid, "v")], obj=loss, custom_metric=metric, **stopping)
    rounds = booster.num_boosted_rounds()
    values = [metric(y[1400:], booster.predict(dvalid, iteration_range=(0, k + 1))) for k in range(rounds)]
    assert 2 < booster.best_iteration == (np.argmax if metric.maximize else np.argmin)(values) == rounds - 11


def test_a_built_in_metric_added_during_training_is_reported():
    class AddsMetric(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                model.set_param("eval_metric", "mae")

    dtrain, history = dmatrix("count"), {}
    options = {"evals": [(dtrain, "train")], "evals_result": history, "callbacks": [AddsMetric()]}
    fo.train({}, dtrain, 5, obj=fo.Poisson(), custom_metric=m.MAE(), verbose_eval=False, **options)
    assert_allclose(history["train"]["mae"], history["train"]["MAE"][2:], rtol=1e-5)


def test_a_checkpoint_during_training_is_a_plain_booster(tmp_path):
    checkpoint = xgb.callback.TrainingCheckPoint(tmp_path, as_pickle=True, interval=1)
    fo.train({}, dmatrix("real"), 3, obj=fo.Huber(), callbacks=[checkpoint])
    stored = sorted(tmp_path.iterdir())[-1].read_bytes()
    assert b"fastobj" not in stored.replace(b"fastobj_loss", b"") and pickle.loads(stored).num_boosted_rounds() == 3
    assert fo.loss_of(pickle.loads(stored)) == fo.Huber()


def test_cv_gives_each_fold_its_own_rows_data_and_start():
    @fo.custom_loss
    def offset(y, margin, shift):
        return (margin + shift - y) ** 2

    y, shift = labels("real"), 100 * X[:, 4]
    dtrain = fo.attach(xgb.DMatrix(X, y + shift), shift=shift)
    history, folds = fo.cv({}, dtrain, 100, obj=offset(), early_stopping_rounds=3, return_models=True)
    assert sorted(np.concatenate([rows for _, rows in folds])) == list(range(len(y)))
    errors = [np.mean((margins(model)[rows] - y[rows]) ** 2) for model, rows in folds]
    assert np.mean(errors) == pytest.approx(history["test-offset-mean"].min(), rel=1e-4)
    for model, rows in folds:
        assert model.num_boosted_rounds() == len(history) < 90
        assert problems.base_score(model) == pytest.approx(np.delete(y, rows).mean(), rel=1e-5)


def test_cv_follows_the_metrics_direction_and_keeps_a_rare_class():
    y = labels("classes")
    y[0] = 3
    history = fo.cv(
        {"eta": 0.1},
        xgb.DMatrix(X, y),
        200,
        obj=fo.Softmax(),
        metrics="merror",
        feval=m.Accuracy(),
        early_stopping_rounds=5,
    )
    assert history["test-Accuracy-mean"].argmax() == len(history) - 1 > 0
    assert_allclose(history["test-Accuracy-mean"], 1 - history["test-merror-mean"], atol=1e-9)
    with pytest.raises(ValueError, match="QuantileDMatrix"):
        fo.cv({}, xgb.QuantileDMatrix(X, y), obj=fo.Softmax())


def test_cv_honours_what_fpreproc_sets_for_each_fold():
    def balance(dtrain, dtest, params):
        y = dtrain.get_label()
        return dtrain, dtest, params | {"scale_pos_weight": (y == 0).sum() / y.sum(), "base_score": 0.5}

    options = {"fpreproc": balance, "metrics": "logloss"}
    ours = fo.cv(MATCHING, dmatrix("binary"), 5, obj=fo.Logistic(), **options)
    assert_allclose(
        ours, xgb.cv(MATCHING | {"objective": "binary:logistic"}, dmatrix("binary"), 5, **options), atol=1e-5
    )


CHANGES = {
    "labels": lambda data: data.set_label(data.get_label()[::-1].copy()),
    "weights": lambda data: data.set_weight(WEIGHTS[::-1].copy()),
    "no weights": lambda data: data.set_weight(np.empty(0)),
    "a column": lambda data: fo.attach(data, offset=X[:, 2] / 2),
    "groups": lambda data: data.set_group([1500, 500]),
    "groups' weights": lambda data: data.set_weight(data.get_weight()[::-1].copy()),
}


@pytest.mark.parametrize(
    "loss, metric, change",
    [
        *((fo.SquaredError(), m.MAE(), change) for change in ("labels", "weights", "no weights")),
        *((loss.with_offset("offset"), m.RMSE(), "a column") for loss in (fo.Poisson(), fo.Cox())),
        *((fo.LambdaRank(), m.NDCG(), change) for change in ("labels", "groups", "groups' weights")),
    ],
    ids=str,
)
def test_a_round_sees_what_a_callback_has_changed(loss, metric, change):
    """Although it reads a matrix again only if that has moved."""
    is_ranking, log, expected = isinstance(loss, fo.LambdaRank), {}, []
    y = np.minimum(labels("count"), 4) + 1
    groups = {"group": [700, 1300], "weight": [1, 5]} if is_ranking else {"weight": WEIGHTS}
    dtrain, twin = (fo.attach(xgb.DMatrix(X, y, **groups), offset=X[:, 3] / 2) for _ in range(2))

    class Change(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 2:
                CHANGES[change](dtrain)

    options = {"evals": [(dtrain, "t")], "custom_metric": metric, "evals_result": log, "verbose_eval": False}
    model = fo.train({}, dtrain, 4, obj=loss, callbacks=[Change()], **options)
    plain = xgb.Booster(loss.params(twin), [twin])
    for epoch in range(4):
        if epoch == 2:
            CHANGES[change](twin)
        plain.update(twin, epoch, lambda *call: loss(*call))
        expected.append(loss.metric(metric)(plain.predict(twin, output_margin=True), twin)[1])
    assert model.get_dump() == plain.get_dump() and log["t"][metric.name] == expected


def test_a_base_margin_is_not_taken_for_a_split():
    dtrain = xgb.DMatrix(0 * X, labels("real"), base_margin=X[:, 0])
    with pytest.warns(UserWarning, match="no tree split"):
        fo.train({}, dtrain, 3, obj=fo.SquaredError())
