"""Each parameter that an objective affects, in either library, is honoured or refused by name."""

import json
import pickle

import lightgbm as lgb
import numpy as np
import pytest
import sklearn
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

import fastobj as fo
from fastobj._adapters.xgboost import carriers
from tests.helpers import problems
from tests.helpers.problems import MATCHING, X, dmatrix, labels, margins
from tests.helpers.references import XGBOOST

QUIET = {"verbose": -1, "num_threads": 1}


def in_xgboost(params, loss, kind="positive"):
    return margins(fo.train(params, dmatrix(kind), 3, obj=loss))


def in_estimator(params, loss, kind="positive"):
    return fo.XGBRegressor(objective=loss, n_estimators=3, **params).fit(X, labels(kind)).predict(X)


def in_cv(params, loss, kind="positive"):
    return fo.cv(params, dmatrix(kind), 2, obj=loss).to_numpy()


def in_lightgbm(params, loss, kind="positive"):
    return fo.lightgbm.train(QUIET | params, lgb.Dataset(X, labels(kind)), 3, obj=loss).predict(X)


HONOURED = [
    *(
        (train, *case)
        for train in (in_xgboost, in_estimator, in_cv)
        for case in [
            ("quantile_alpha", fo.Quantile, "alpha", 0.9),
            ("expectile_alpha", fo.Expectile, "alpha", 0.9),
            ("huber_slope", fo.PseudoHuber, "delta", 0.2),
            ("tweedie_variance_power", fo.Tweedie, "power", 1.1),
        ]
    ),
    (in_lightgbm, "alpha", fo.Quantile, "alpha", 0.9),
    (in_lightgbm, "alpha", fo.Huber, "delta", 0.2),
    (in_lightgbm, "fair_c", fo.Fair, "delta", 0.2),
    (in_lightgbm, "tweedie_variance_power", fo.Tweedie, "power", 1.1),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("train, name, cls, own_name, value", HONOURED)
def test_a_twin_honours_its_built_ins_parameter(train, name, cls, own_name, value):
    expected = train({}, cls(**{own_name: value}))
    assert not np.allclose(train({}, cls()), expected)
    for given, loss in ((value, cls()), (str(value), cls(**{own_name: value}))):
        assert_array_equal(train({name: given}, loss), expected)
    with pytest.raises(ValueError, match=f"disagrees with {name}"):
        train({name: value}, cls(**{own_name: value + 0.05}))
    with pytest.raises(ValueError, match=f"cannot honour {name}.*{cls.__name__}"):
        train({name: value + 0.01}, fo.SquaredError())


@pytest.mark.parametrize(
    "train, name, default, other",
    [
        (in_xgboost, "aft_loss_distribution", "normal", "extreme"),
        (in_xgboost, "aft_loss_distribution_scale", 1, 2),
        (in_xgboost, "ndcg_exp_gain", True, False),
        (in_xgboost, "lambdarank_pair_method", "topk", "mean"),
        (in_xgboost, "lambdarank_num_pair_per_sample", None, 4),
        (in_xgboost, "lambdarank_normalization", "true", "false"),
        (in_xgboost, "lambdarank_score_normalization", 1, 0),
        (in_xgboost, "lambdarank_unbiased", False, True),
        (in_xgboost, "lambdarank_bias_norm", 1, 3),
        (in_xgboost, "scale_pos_weight", 1, 3),
        (in_lightgbm, "poisson_max_delta_step", 0.7, 0.1),
        (in_lightgbm, "sigmoid", 1, 2),
        (in_lightgbm, "reg_sqrt", "false", True),
        (in_lightgbm, "is_unbalance", False, "+"),
        (in_lightgbm, "pos_bagging_fraction", 1, 0.5),
        (in_lightgbm, "neg_subsample", 1, 0.5),
        (in_lightgbm, "lambdarank_truncation_level", 30, 3),
        (in_lightgbm, "lambdarank_norm", True, False),
        (in_lightgbm, "label_gain", None, [0, 1, 5]),
    ],
)
def test_the_others_are_refused_unless_they_ask_for_nothing(train, name, default, other):
    assert_array_equal(train({name: default}, fo.Poisson()), train({}, fo.Poisson()))
    with pytest.raises(ValueError, match=f"cannot honour {name}"):
        train({name: other}, fo.Poisson())


def test_a_built_in_metric_gets_the_parameter_too():
    dtrain, y = dmatrix("real"), labels("real")
    for params, loss in (({"quantile_alpha": 0.9}, fo.SquaredError()), ({}, fo.Quantile(alpha=0.9, fit_shift=False))):
        log = {}
        model = fo.train(params | {"eval_metric": "quantile"}, dtrain, 2, [(dtrain, "t")], loss, evals_result=log)
        expected = fo.metrics.Pinball(alpha=0.9)(y, margins(model), problems.WEIGHTS)
        assert log["t"]["quantile"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {"updater": "grow_colmaker,prune"},
        {"tree_method": "exact"},
        {"tree_method": "approx", "max_bin": 16},
        {"updater": "grow_histmaker", "max_bin": 16},
        {"max_delta_step": 0.1},
        {"boost_from_average": 0, "base_score": 0.5},
        {"booster": "gblinear", "updater": "coord_descent"},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 3, "colsample_bynode": 0.5, "subsample": 0.5},
        {"monotone_constraints": "(-1,0,0,0,0)", "grow_policy": "lossguide", "max_leaves": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("loss, objective", [(fo.SquaredError(), "reg:squarederror"), (fo.Gamma(), "reg:gamma")])
def test_xgboosts_training_parameters_act_as_with_a_built_in(params, loss, objective):
    params = {"base_score": 3} | MATCHING | params
    expected = margins(xgb.train(params | {"objective": objective}, dmatrix("positive"), 3))
    if "boost_from_average" in params:
        del params["base_score"]
    assert_allclose(in_xgboost(params, loss), expected, atol=1e-4)


def test_the_updater_reaches_an_estimator_and_a_refresh():
    exact = {"updater": "grow_colmaker,prune", "tree_method": "approx", "max_bin": 4}
    assert_array_equal(in_estimator(exact, fo.Gamma()), in_estimator({"tree_method": "exact"}, fo.Gamma()))
    model, refresh = xgb.train({}, dmatrix("real"), 3), {"process_type": "update", "updater": "refresh"}
    ours, theirs = (
        fo.train(refresh, dmatrix("count"), 3, obj=obj, xgb_model=model) for obj in (fo.SquaredError(), None)
    )
    assert ours.num_boosted_rounds() == 3
    assert_allclose(margins(ours), margins(theirs), atol=1e-4)


def test_approx_sketches_again_when_the_hessian_varies():
    params, loss, dtrain = {"tree_method": "approx", "max_bin": 16}, fo.Expectile(alpha=0.95), dmatrix("real")
    for model in (
        fo.train(params, dtrain, 20, obj=loss),
        xgb.train(params | loss.params(dtrain), dtrain, 20, obj=loss),
    ):
        assert model.trees_to_dataframe().query("Feature == 'f0'").Split.nunique() > 16
    assert carriers.learner_config(fo.train({}, dtrain, 1, obj=loss))["objective"]["name"] == "reg:squarederror"


@pytest.mark.parametrize("loss", [fo.Poisson(), fo.Tweedie(), fo.NegativeBinomial(), fo.Gamma()], ids=repr)
def test_several_targets_with_a_log_link(loss):
    dtrain = xgb.DMatrix(X, np.outer(labels("positive"), [1, 2]))
    model = fo.train({}, dtrain, 10, obj=loss, xgb_model=fo.train({}, dtrain, 20, obj=loss))
    assert_allclose(model.predict(dtrain), np.exp(margins(model)), rtol=1e-5)
    assert_allclose(model.predict(dtrain).mean(axis=0), labels("positive").mean() * np.array([1, 2]), rtol=0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("objective", [name for names in carriers._OBJECTIVES.values() for name in names])
def test_continuing_any_model_of_the_same_link_keeps_its_predictions(objective):
    if objective == "reg:expectileerror" and XGBOOST < (3, 3):
        pytest.skip("it came with XGBoost 3.3")
    loss, kind = {
        "identity": (fo.Huber(), "binary"),
        "log": (fo.NegativeBinomial(), "positive"),
        "logit": (fo.Focal(), "binary"),
        "softmax": (fo.Softmax(), "classes"),
    }[carriers.link_of(objective)]
    own = {"quantile_alpha": 0.7, "expectile_alpha": 0.7} | ({"num_class": 3} if kind == "classes" else {})
    first = xgb.DMatrix(X, labels(kind), label_lower_bound=labels(kind), label_upper_bound=labels(kind))
    model = xgb.train({"objective": objective} | own, first, 3)
    continued = fo.train({"eta": 0}, dmatrix(kind), 1, obj=loss, xgb_model=model)
    assert_allclose(margins(continued), margins(model), atol=1e-6)


@pytest.mark.skipif(XGBOOST < (3, 4), reason="several alphas need XGBoost 3.4")
def test_several_expectiles_are_not_the_identity():
    model = xgb.train({"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.9]}, dmatrix("real"), 3)
    with pytest.raises(ValueError, match="reg:expectileerror.*several alphas"):
        fo.train({}, dmatrix("real"), 1, obj=fo.Quantile(alpha=[0.1, 0.9]), xgb_model=model)
    several = in_xgboost({"quantile_alpha": np.array([0.1, 0.9])}, fo.Quantile())
    assert_array_equal(several, in_xgboost({}, fo.Quantile(alpha=[0.1, 0.9])))


@pytest.mark.parametrize(
    "options", [{"eval_metric": fo.metrics.MultiLogLoss()}, {"objective": fo.Softmax(), "base_score": 0.3}]
)
def test_set_params_leaves_a_fitted_model_as_it_is(options):
    model = fo.XGBClassifier(n_estimators=3, **options).fit(X, labels("classes"))
    before, config = model.predict_proba(X), json.loads(model.get_booster().save_config())
    for params in ({"n_jobs": 1}, model.get_params(), {"objective": fo.Logistic(), "base_score": 0.9}):
        assert_array_equal(model.set_params(**params).predict_proba(X), before)
    assert config["learner"]["objective"] == carriers.learner_config(model)["objective"]
    assert (model.objective, model.base_score) == (fo.Logistic(), 0.9)


@pytest.mark.parametrize("name", ["XGBClassifier", "XGBRegressor"])
def test_metadata_routing_knows_xgboosts_arguments(name):
    with sklearn.config_context(enable_metadata_routing=True):
        model = getattr(fo, name)().set_predict_request(base_margin=True, iteration_range=True)
    assert model.get_metadata_routing().predict.requests["base_margin"] is True


@pytest.mark.parametrize("names", [["mae", "R2"], ["R2", "mae"]])
def test_in_a_mixed_list_the_last_custom_metric_stops_training(names):
    y, metrics = labels("real"), [fo.metrics.R2() if name == "R2" else name for name in names]
    model = fo.XGBRegressor(objective=fo.Huber(), eval_metric=metrics, early_stopping_rounds=3)
    log = model.fit(X[:1000], y[:1000], eval_set=[(X[1000:], y[1000:])], verbose=False).evals_result()["validation_0"]
    assert list(log) == ["mae", "R2"] and model.best_score == max(log["R2"])


def test_folds_from_a_generator():
    lazily, listed = (make(TimeSeriesSplit(3).split(X)) for make in (iter, list))
    histories = [fo.cv({}, dmatrix("real"), 2, folds=folds, obj=fo.Huber()) for folds in (lazily, listed)]
    assert_array_equal(*histories)


@pytest.mark.parametrize(
    "params",
    [
        {"boost_from_average": False},
        {"max_delta_step": 3},
        {"linear_tree": True},
        {"data_sample_strategy": "goss", "learning_rate": 0.9},
        {"bagging_fraction": 0.5, "bagging_freq": 1},
        {"monotone_constraints": [-1, 0, 0, 0, 0], "path_smooth": 5},
        *({"objective": alias} for alias in ("mean_squared_error", "l2_root", "root_mean_squared_error", "L2")),
    ],
    ids=str,
)
def test_lightgbms_training_parameters_act_as_with_a_built_in(params):
    expected = lgb.train(QUIET | params, lgb.Dataset(X, labels("positive")), 3).predict(X)
    assert_allclose(in_lightgbm(params, fo.SquaredError()), expected, atol=1e-4)


@pytest.mark.parametrize("alias", ["mean_absolute_error", "mean_absolute_percentage_error", "None", "custom"])
def test_other_names_of_the_identity_link(alias):
    assert_array_equal(in_lightgbm({"objective": alias}, fo.Huber()), in_lightgbm({}, fo.Huber()))


@pytest.mark.parametrize("names", [["binary_logloss", "auc"], ["auc", "binary"], ["l1", "mae", "average_precision"]])
def test_lightgbms_metrics_keep_their_order(names):
    y, params = labels("binary"), {"objective": "binary", "metric": names, "first_metric_only": True}

    def stopped(train, **options):
        sets, log = [lgb.Dataset(X[rows], y[rows]) for rows in np.split(np.arange(2000), [1000, 1500])], {}
        callbacks = [lgb.early_stopping(5, first_metric_only=True, verbose=False), lgb.record_evaluation(log)]
        model = train(QUIET | params, sets[0], 60, sets[1:], callbacks=callbacks, **options)
        return model.best_iteration, {dataset: list(values) for dataset, values in log.items()}

    assert stopped(fo.lightgbm.train, obj=fo.Logistic()) == stopped(lgb.train)


@pytest.mark.parametrize("name", ["ndcg", "xe_ndcg", "xendcg_mart"])
def test_label_gain_reaches_ndcg_under_any_of_its_names(name):
    def score(train, **options):
        dataset = lgb.Dataset(X, labels("classes"), group=[20] * 100)
        params = QUIET | {"metric": name, "label_gain": [0, 1, 50], "eval_at": [5]}
        return train(params, dataset, 3, [dataset], **options).best_score["training"]["ndcg@5"]

    assert score(fo.lightgbm.train, obj=fo.SquaredError()) == pytest.approx(score(lgb.train))


def test_multi_error_top_k():
    dataset = lgb.Dataset(X, labels("classes"), weight=problems.WEIGHTS)
    params = QUIET | {"metric": "multi_error", "multi_error_top_k": 2}
    model = fo.lightgbm.train(params, dataset, 3, [dataset], obj=fo.Softmax())
    missed = np.average(model.predict(X).argmin(axis=1) == labels("classes"), weights=problems.WEIGHTS)
    assert dict(model.best_score["training"]) == {"multi_error@2": pytest.approx(missed)}


@pytest.mark.parametrize(
    "params, loss",
    [
        ({"objective": "regression"}, fo.Poisson()),
        ({"objective": "regression", "reg_sqrt": True}, fo.Huber()),
        ({"objective": "binary", "sigmoid": 1.5}, fo.Logistic()),
        ({"objective": "cross_entropy_lambda"}, fo.Logistic()),
    ],
)
def test_a_lightgbm_model_with_another_link_is_not_continued(params, loss, tmp_path):
    model = lgb.train(QUIET | params, lgb.Dataset(X, labels("binary")), 2).save_model(tmp_path / "model")
    for given in (model, tmp_path / "model"):
        with pytest.raises(ValueError, match=f"model to continue has the objective '{params['objective']}"):
            fo.lightgbm.train(QUIET, lgb.Dataset(X, labels("binary")), 1, init_model=given, obj=loss)


@pytest.mark.parametrize("loss, kind", [(fo.Quantile(alpha=0.9), "real"), (fo.Tweedie(), "count")], ids=repr)
def test_lightgbm_cannot_refit_a_model_to_another_loss(loss, kind, tmp_path):
    y = labels(kind)
    model = fo.lightgbm.train(QUIET, lgb.Dataset(X, y), 5, obj=loss)
    boosters = [model, pickle.loads(pickle.dumps(model))]
    for _ in range(2):
        boosters[-1].save_model(tmp_path / "model.txt")
        boosters.append(lgb.Booster(model_file=tmp_path / "model.txt"))
    if not lgb.__version__.startswith("4.6"):  # which reads no parameters from a string, of any model
        boosters += [lgb.Booster(model_str=booster.model_to_string()) for booster in boosters]
    for booster in boosters:
        assert_array_equal(booster.predict(X), model.predict(X))
        with pytest.raises(lgb.basic.LightGBMError, match="objective"):
            booster.refit(X, y)
