"""XGBoost's own `train` and `cv`, with nothing but `obj=loss`, give what ours do."""

import warnings

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

import fastobj as fo
from fastobj import metrics as m
from fastobj._model.description import describe
from tests.helpers import callbacks, families, tables
from tests.helpers.catalogue import DISTRIBUTIONS, EVERY_LOSS, is_multiclass
from tests.helpers.problems import WEIGHTS, X, base_score, dmatrix, labels, margins, needs_starts
from tests.helpers.references import XGBOOST

GROUPS = np.arange(len(X)) // 20
FITTED, HELD_OUT = slice(1400), slice(1400, None)
# Quick to overfit, so that early stopping has a round to find. Sampling shows that the seed is kept.
TREES = {"max_depth": 4, "eta": 0.6, "subsample": 0.8, "seed": 3}


def labels_for(loss):
    allowed, name = describe(loss).labels, type(loss).__name__
    if isinstance(loss, fo.Ordinal):
        return np.minimum(labels("count"), len(loss.cuts))
    if is_multiclass(loss) or isinstance(loss, fo.LambdaRank):
        return labels("classes")
    if isinstance(loss, fo.Cox | fo.AFT):
        return families.CENSORED
    if allowed.high == 1:
        return labels("positive") / (3 + labels("positive")) if name == "Beta" else labels("binary")
    if allowed.whole or name.startswith("ZeroInflated"):
        return labels("count")
    return labels("real" if allowed.low == -np.inf else "positive")


def metric_for(loss):
    """One to maximise, which XGBoost would not guess."""
    if is_multiclass(loss):
        return m.MCC()
    if getattr(loss, "by", None) == "qid":
        return m.Spearman(by="qid")
    if describe(loss).is_risk is not None:
        return m.Concordance()
    if isinstance(loss, fo.Quantile) and np.size(loss.alpha) > 1:
        return m.Pinball(alpha=loss.alpha)
    return m.R2()


def matrix_for(loss, rows=slice(None)):
    columns = {"cost": 1 + X[rows, 3] ** 2, "shift": X[rows, 4] / 4, "era": GROUPS[rows] % 7}
    y, by = labels_for(loss)[rows], getattr(loss, "by", None)
    if isinstance(loss, fo.AFT):  # XGBoost's own metric reads only bounds
        bounds = {"label_lower_bound": np.abs(y), "label_upper_bound": np.where(y > 0, y, np.inf)}
        return xgb.DMatrix(X[rows], weight=WEIGHTS[rows], **bounds)
    if by == "qid":
        return xgb.DMatrix(X[rows], y, qid=GROUPS[rows], weight=WEIGHTS[np.unique(GROUPS[rows])])
    matrix = xgb.DMatrix(X[rows], y, weight=WEIGHTS[columns["era"] if by else rows])
    return fo.attach(matrix, **columns) if by or describe(loss).all_columns else matrix


def split_for(loss):
    return matrix_for(loss, FITTED), matrix_for(loss, HELD_OUT)


def stopped(train, loss, params=TREES, **options):
    (dtrain, dvalid), log = split_for(loss), {}
    options = {"early_stopping_rounds": 3, "evals": [(dtrain, "train"), (dvalid, "valid")]} | options
    return train(params, dtrain, 40, obj=loss, evals_result=log, verbose_eval=False, **options), log


class Boosters(xgb.callback.TrainingCallback):
    def after_training(self, model):
        self.found = [fold.bst for fold in model.cvfolds]
        return model


def validated(cv, loss, params=TREES, dtrain=None, **options):
    kept = Boosters()
    options = {"early_stopping_rounds": 3, "callbacks": [kept], "as_pandas": False, "seed": 5} | options
    history = cv(params, matrix_for(loss) if dtrain is None else dtrain, 25, obj=loss, **options)
    return kept.found, history


def assert_same_log(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        if isinstance(values, dict):
            assert_same_log(found[name], values)
        else:
            assert_allclose(found[name], values, rtol=1e-5, atol=1e-7)


def assert_trains_as_ours(loss, params=TREES, **options):
    (found, log), (expected, our_log) = (stopped(train, loss, params, **options) for train in (xgb.train, fo.train))
    assert type(found) is xgb.Booster and found.attr("best_iteration") == expected.attr("best_iteration")
    assert_allclose(margins(found), margins(expected), atol=1e-5)
    assert_same_log(log, our_log)
    return found, log


def assert_validates_as_ours(loss, params=TREES, **options):
    (found, log), (expected, our_log) = (validated(cv, loss, params, **options) for cv in (xgb.cv, fo.cv))
    assert_same_log(log, our_log)
    for fold, ours in zip(found, expected, strict=True):
        assert type(fold) is xgb.Booster and fold.attr("best_iteration") == ours.attr("best_iteration")
        assert_allclose(margins(fold), margins(ours), atol=1e-5)
    return found, log


EVERY_KIND = [
    # With its link left out, it has the log in ours alone.
    *(loss for loss in EVERY_LOSS if loss != fo.SquaredLogError()),
    fo.SquaredLogError(link="log"),
    fo.SquaredLogError(link="identity"),
    fo.Quantile(alpha=0.9),
    fo.Poisson().with_offset("shift"),
    fo.Logistic().with_offset("shift"),
    fo.LambdaRank(by="era"),
    fo.GroupSquaredError(by="era"),
    families.costly(),
    pytest.param(fo.Quantile(alpha=(0.1, 0.9)), marks=families.needs_quantiles),
    *(pytest.param(loss, marks=needs_starts) for loss in [*DISTRIBUTIONS, families.laplace()]),
]


@pytest.mark.parametrize("loss", EVERY_KIND, ids=repr)
def test_every_loss_gives_the_margins_log_and_best_round_of_ours(loss):
    metric = metric_for(loss)
    with warnings.catch_warnings(action="error"):
        model, log = assert_trains_as_ours(loss, custom_metric=metric)
        assert_validates_as_ours(loss, custom_metric=metric)
    assert list(log["valid"]) == [metric.name]
    assert model.best_iteration == (np.argmax if metric.maximize else np.argmin)(log["valid"][metric.name])


LINKED = [fo.Poisson(), fo.Gamma(), fo.Focal(), fo.Softmax(), fo.Cox(), fo.AFT()]
OF_EACH_LINK = [fo.Huber(), *LINKED, pytest.param(fo.distributions.Gamma(), marks=needs_starts)]


@pytest.mark.parametrize("loss", OF_EACH_LINK, ids=repr)
@pytest.mark.parametrize("with_params", [False, True])
def test_with_no_metric_the_loss_is_logged_and_stopped_on(loss, with_params):
    params = TREES | (loss.params(split_for(loss)[0]) if with_params else {})
    model, log = assert_trains_as_ours(loss, params)
    assert list(log["valid"]) == [loss.metric().name]
    assert model.best_iteration == np.argmin(log["valid"][loss.metric().name])
    assert_validates_as_ours(loss, params)


@pytest.mark.parametrize("loss", LINKED, ids=repr)
def test_predict_applies_the_link_that_the_parameters_name_and_no_other(loss, tmp_path):
    dtrain = matrix_for(loss)
    bare, linked = (xgb.train(params, dtrain, 5, obj=loss) for params in ({}, loss.params(dtrain)))
    bare.save_model(tmp_path / "bare.json")
    for model in (bare, xgb.Booster(model_file=tmp_path / "bare.json")):
        assert_array_equal(model.predict(dtrain), margins(bare))
    assert_allclose(linked.predict(dtrain), loss.predict(bare.predict(dtrain)), rtol=1e-5)


@pytest.mark.parametrize(
    "loss, params",
    [
        (fo.Softmax(), {"num_class": 3}),  # XGBoost then chooses an objective that predicts the class
        (fo.Softmax(), {"num_class": 3, "objective": "multi:softprob"}),
        (fo.Focal(), {"objective": "binary:logistic"}),
        (fo.Focal(), {"objective": "binary:logitraw"}),
        (fo.NegativeBinomial(), {"objective": "count:poisson"}),
        (fo.Gamma(), {"objective": "reg:absoluteerror"}),
    ],
    ids=repr,
)
def test_a_named_objective_gives_its_link_and_nothing_else(loss, params):
    dtrain = matrix_for(loss)
    found = xgb.train(params, dtrain, 5, obj=loss)
    assert_allclose(margins(found), margins(fo.train({}, dtrain, 5, obj=loss)), atol=1e-5)
    # With no trees, the built-in applies that link to the margins that it is given.
    built_in = xgb.train(params, dtrain, 0).predict(xgb.DMatrix(X, base_margin=margins(found)))
    assert_allclose(found.predict(dtrain), built_in, rtol=1e-6)


@pytest.mark.parametrize("with_params", [False, True])
@pytest.mark.parametrize("offset", [None, "shift"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_metric_gets_the_link_and_the_offset_once(with_params, offset, wrapped):
    loss, log = fo.Gamma().with_offset(offset), {}
    dtrain, metric = matrix_for(loss), loss.metric(m.RMSE()) if wrapped else m.RMSE()
    options = {"custom_metric": metric, "evals": [(dtrain, "t")], "evals_result": log, "verbose_eval": False}
    model = xgb.train(loss.params(dtrain) if with_params else {}, dtrain, 10, obj=loss, **options)
    predictions = np.exp(margins(model) + (X[:, 4] / 4 if offset else 0))
    expected = np.sqrt(np.average((predictions - labels("positive")) ** 2, weights=WEIGHTS))
    assert log["t"]["RMSE"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("argument", ["custom_metric", *["feval"] * (XGBOOST < (3, 0))])
@pytest.mark.filterwarnings("ignore:`feval` is deprecated")
def test_a_plain_callback_still_gets_margins_and_is_not_refused(argument):
    def lowest(margin, dmatrix):
        return "lowest", margin.min()

    loss = fo.Gamma()
    model, log = stopped(xgb.train, loss, loss.params(matrix_for(loss)), **{argument: lowest})
    assert log["valid"]["lowest"][-1] == margins(model)[HELD_OUT].min()


def test_a_given_direction_wins():
    for given in ({"maximize": False}, {"early_stopping_rounds": None}):
        stopping = [] if "maximize" in given else [xgb.callback.EarlyStopping(rounds=3, maximize=False)]
        model, _ = stopped(xgb.train, fo.Huber(), custom_metric=m.R2(), callbacks=stopping, **given)
        assert model.best_iteration == 0
    assert stopped(xgb.train, fo.Huber(), custom_metric=m.R2())[0].best_iteration > 2


@needs_starts
def test_a_callback_may_name_the_metric_and_the_rows_and_keep_the_best_model():
    loss, found = fo.distributions.Normal(), []
    for train in (xgb.train, fo.train):
        stopping = xgb.callback.EarlyStopping(rounds=3, metric_name="R2", data_name="valid", save_best=True)
        evals = [(matrix_for(loss, HELD_OUT), "valid"), (matrix_for(loss, FITTED), "other")]
        options = {"callbacks": [stopping], "early_stopping_rounds": None, "evals": evals}
        model, log = stopped(train, loss, custom_metric=loss.metric(m.R2(), m.MAE()), **options)
        assert model.num_boosted_rounds() == np.argmax(log["valid"]["R2"]) + 1 > 1
        found.append(margins(model))
    assert_array_equal(*found)
    assert abs(base_score(model)[1] - loss.params(matrix_for(loss, FITTED))["base_score"][1]) > 0.02


def test_a_given_start_wins():
    class Starts(xgb.callback.TrainingCallback):
        def before_training(self, model):
            model.set_param({"base_score": 2.0})
            return model

    dtrain, still = dmatrix("count"), {"eta": 0}
    for params, given, start in [
        ({"base_score": 2}, [], 2),
        ({"base_score": 2, "objective": "count:poisson"}, [], np.log(2)),
        *[({"boost_from_average": 0}, [], 0.5)] * (XGBOOST < (3, 1)),  # later ones fail on it beside any `obj=`
        ({}, [Starts()], 2),
        ({"base_score": None}, [], fo.Poisson().intercept(labels("count"), WEIGHTS)),
    ]:
        model = xgb.train(params | still, dtrain, 1, obj=fo.Poisson(), callbacks=given)
        assert_allclose(margins(model), start, rtol=1e-6)


@pytest.mark.parametrize("loss", [fo.Huber(), fo.Poisson(), fo.Softmax()], ids=repr)
@pytest.mark.parametrize("with_params", [False, True])
def test_a_continued_model_keeps_its_start(loss, with_params, tmp_path):
    dtrain, others = split_for(loss)
    first = xgb.train(loss.params(dtrain) if with_params else {}, dtrain, 3, obj=loss)
    first.save_model(tmp_path / "first.json")
    expected = fo.train(TREES, others, 3, obj=loss, xgb_model=fo.train({}, dtrain, 3, obj=loss))
    for model in (first, tmp_path / "first.json"):
        params = TREES | (loss.params(others, xgb_model=model) if with_params else {})
        found = xgb.train(params, others, 3, obj=loss, xgb_model=model)
        assert_array_equal(found[:3].predict(dtrain), first.predict(dtrain))
        assert_allclose(margins(found), margins(expected), atol=1e-5)


def test_a_model_is_not_continued_under_another_link():
    dtrain, loss = dmatrix("count"), fo.Poisson()
    bare, linked = xgb.train({}, dtrain, 2, obj=loss), fo.train({}, dtrain, 2, obj=loss)
    for model, objective in ((bare, "count:poisson"), (linked, "reg:squarederror")):
        with pytest.raises(ValueError, match="model to continue.*another link"):
            xgb.train({"objective": objective}, dtrain, 2, obj=loss, xgb_model=model)
    with pytest.raises(ValueError, match="identity link.*'count:poisson'"):
        xgb.train({}, dtrain, 2, obj=fo.Huber(), xgb_model=linked)


@pytest.mark.parametrize("objective", ["binary:hinge", *["reg:squaredlog1perror"] * (XGBOOST >= (3, 5))])
def test_a_link_that_no_loss_has_is_not_taken_for_the_identity(objective):
    dtrain = dmatrix("binary")
    model = xgb.train({"objective": objective}, dtrain, 2)
    with pytest.raises(ValueError, match="model to continue.*another link"):
        xgb.train({"objective": "reg:squarederror"}, dtrain, 2, obj=fo.Huber(), xgb_model=model)
    with pytest.raises(ValueError, match=f"would get margins, without the {objective} link"):
        fo.train({"objective": objective}, dtrain, 2, feval=lambda margin, dmatrix: ("plain", 0.0))


@pytest.mark.parametrize(
    "y, params, loss",
    [
        (1000 + X[:, 0], {"objective": "reg:squarederror", "eta": 0.1}, fo.SquaredError()),
        (X[:, 0] + X[:, 1] * X[:, 2] > 2, {"objective": "binary:logistic", "scale_pos_weight": 19}, fo.Logistic()),
    ],
    ids=["start", "scale_pos_weight"],
)
def test_it_gives_the_model_of_the_built_in(y, params, loss):
    dtrain = xgb.DMatrix(X, y)
    built_in, ours = (xgb.train(params, dtrain, 5, obj=obj).predict(dtrain) for obj in (None, loss))
    assert np.abs(built_in - ours).mean() < 0.01


@pytest.mark.filterwarnings("ignore:(?s).*are not used")  # XGBoost says so before it first calls the loss
@pytest.mark.parametrize(
    "loss, params",
    [
        (fo.Logistic(), {"scale_pos_weight": 4}),
        (fo.Quantile(), {"quantile_alpha": 0.9}),
        (fo.Quantile(), {"objective": "reg:quantileerror", "quantile_alpha": 0.9}),
        (fo.Tweedie(), {"tweedie_variance_power": 1.1}),
        (fo.PseudoHuber(), {"huber_slope": 0.2}),
        (fo.AFT(scale=0.5), {"eval_metric": "aft-nloglik"}),
        (fo.Cox(), {"max_delta_step": 0.2}),
        (fo.Gamma(), {"tree_method": "approx"}),
        (fo.Huber(), {"tree_method": "approx"}),
        (fo.Gamma(), {"updater": "grow_colmaker,prune"}),
        (fo.Gamma(), {"booster": "gblinear", "updater": "coord_descent", "subsample": None, "max_depth": None}),
        (fo.Softmax(), {"multi_strategy": "multi_output_tree"}),
        (fo.Logistic(), {"eval_metric": ["aucpr", "auc"]}),
        (fo.Softmax(), {"eval_metric": "merror"}),
        (fo.Huber(), {"eval_metric": "mae"}),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:(?s).*(`updater` parameter|gblinear)")
def test_parameters_are_honoured_as_in_ours(loss, params):
    assert_trains_as_ours(loss, TREES | params)


def test_parameters_may_be_a_list_of_pairs():
    params = [("scale_pos_weight", 2), ("eval_metric", "aucpr"), ("eval_metric", "auc")]
    assert list(assert_trains_as_ours(fo.Logistic(), params)[1]["valid"]) == ["aucpr", "auc"]
    assert_validates_as_ours(fo.Logistic(), params)


@pytest.mark.filterwarnings("ignore:(?s).*are not used")
@pytest.mark.parametrize("run", [xgb.train, xgb.cv])
@pytest.mark.parametrize(
    "loss, params, message",
    [
        (fo.Focal(), {"scale_pos_weight": 3}, "cannot honour scale_pos_weight=3"),
        (fo.Huber(), {"quantile_alpha": 0.9}, "cannot honour quantile_alpha"),
        (fo.Gamma(), {"objective": "binary:logistic"}, "log link.*'binary:logistic'"),
        (fo.Huber(), {"objective": "count:poisson"}, "identity link.*'count:poisson'"),
        (fo.Softmax(), {"eval_metric": "auc"}, r"auc cannot apply the softmax link.*loss.params\(dtrain\)"),
        (fo.Logistic().with_offset("shift"), {"eval_metric": ["auc", "aucpr"]}, "aucpr cannot see the offset"),
    ],
    ids=repr,
)
def test_what_cannot_be_honoured_is_refused_by_name(run, loss, params, message):
    with pytest.raises(ValueError, match=message):
        run(params, matrix_for(loss), 2, obj=loss)


def test_the_cure_lets_a_built_in_metric_score_predictions():
    loss = fo.Gamma()
    model, log = stopped(xgb.train, loss, loss.params(matrix_for(loss)) | {"eval_metric": "mae"})
    errors = np.abs(model.predict(xgb.DMatrix(X)) - labels("positive"))[HELD_OUT]
    assert log["valid"]["mae"][-1] == pytest.approx(np.average(errors, weights=WEIGHTS[HELD_OUT]), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"stratified": True}, {"shuffle": False, "nfold": 4}, {"folds": KFold(2, shuffle=True)}, {"metrics": "auc"}],
    ids=repr,
)
@pytest.mark.parametrize("offset", [None, "shift"])
def test_cv_takes_its_options(options, offset):
    assert_validates_as_ours(fo.Logistic().with_offset(offset), **options)


def test_each_fold_takes_its_parameters_from_fpreproc():
    def balanced(training, test, params):
        return training, test, params | {"scale_pos_weight": 1 / training.get_label().mean() - 1}

    folds, _ = assert_validates_as_ours(fo.Logistic(), TREES | {"objective": "binary:logistic"}, fpreproc=balanced)
    assert_allclose([base_score(fold) for fold in folds], 0.5, atol=0.03)


def test_a_fold_may_lack_the_last_class():
    y = np.where(np.arange(len(X)) < 5, 3, labels("classes"))
    folds, _ = assert_validates_as_ours(fo.Softmax(), dtrain=xgb.DMatrix(X, y), shuffle=False)
    assert [margins(fold).shape[1] for fold in folds] == [4, 4, 4]


def test_other_matrices():
    targets = np.column_stack([labels("positive"), labels("count") + 1])
    for dtrain in (
        xgb.QuantileDMatrix(X, labels("positive")),
        xgb.DMatrix(X, labels("positive"), base_margin=X[:, 4]),
        xgb.DMatrix(X, targets),
    ):
        found, expected = (train({}, dtrain, 3, obj=fo.Gamma()) for train in (xgb.train, fo.train))
        assert_allclose(found.predict(dtrain), expected.predict(dtrain, output_margin=True), atol=1e-5)


def test_it_warns_as_ours_does_at_the_users_line():
    with pytest.warns(UserWarning, match="min_child_weight") as caught:
        xgb.train({"min_child_weight": 1e6}, dmatrix("real"), 2, obj=fo.Huber())
    assert [warning.filename for warning in caught] == [__file__]


def on_flights(label, params, obj, metric, **options):
    """The model, and held-out rows that it was neither trained nor stopped on."""
    X, y = tables.sample(label, 30_000)
    dtrain, dvalid, dtest = (xgb.DMatrix(X[part::3], y[part::3]) for part in range(3))
    options |= {"obj": obj, "custom_metric": metric, "evals": [(dvalid, "valid")], "verbose_eval": False}
    return xgb.train(params, dtrain, 100, **options), dtest


@pytest.mark.slow
def test_on_flights_squared_log_error_beats_the_callbacks_that_it_replaces():
    by_hand, dtest = on_flights("air_time", {}, callbacks.squared_log_error, callbacks.rmsle)
    ours, _ = on_flights("air_time", {}, fo.SquaredLogError(), m.RMSLE())
    assert callbacks.rmsle(ours.predict(dtest), dtest)[1] < 0.8 * callbacks.rmsle(by_hand.predict(dtest), dtest)[1]


@pytest.mark.slow
def test_on_flights_squared_error_gives_the_callbacks_model_but_for_its_fitted_start():
    def sse(predt, dmatrix):
        return "sse", float(np.sum((predt - dmatrix.get_label()) ** 2, dtype=float))

    ours, dtest = on_flights("arr_delay", {}, fo.SquaredError(), m.SSE(), early_stopping_rounds=10)
    start = {"base_score": tables.sample("arr_delay", 30_000)[1][::3].mean(dtype=float)}
    by_hand, _ = on_flights("arr_delay", start, callbacks.squared_error, sse, early_stopping_rounds=10)
    assert 0 < ours.best_iteration == by_hand.best_iteration < 89
    assert_allclose(ours.predict(dtest), by_hand.predict(dtest), atol=1e-5)
