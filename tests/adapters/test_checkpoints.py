"""A model that is saved, copied or pickled after a round is that of a training of so many rounds."""

import copy
import pickle
from dataclasses import dataclass, replace
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import fastobj as fo
from fastobj._model.description import describe
from tests.helpers import families
from tests.helpers.catalogue import DISTRIBUTIONS, LOSSES, is_multiclass
from tests.helpers.families import Problem
from tests.helpers.problems import X, labels, needs_starts, predict_without_fastobj
from tests.helpers.references import XGBOOST

QUANTILE, NORMAL = fo.Quantile(alpha=0.9), fo.distributions.Normal()
SHIFTED = [QUANTILE, pytest.param(NORMAL, marks=needs_starts)]
Y, QUIET = labels("real"), {"verbose": -1, "num_threads": 1}
# XGBoost 3.2 itself mixes up categories whose names are not ASCII.
CITIES = np.array(["Århus" if XGBOOST >= (3, 5) else "Aarhus", "Bern", "Cork"])[np.digitize(X[:, 0], [-0.5, 0.5])]
FRAME = pd.DataFrame(X[:, 1:], columns=["größe", "高さ", "c", "d"]).assign(city=pd.Categorical(CITIES))
# From 3.1 XGBoost knows categories by name, as LightGBM does. So new rows may number them otherwise.
NEW = FRAME.assign(city=pd.Categorical(CITIES, np.unique(CITIES)[:: -1 if XGBOOST >= (3, 1) else 1]))


def problem_of(loss):
    allowed = describe(loss).labels
    if describe(loss).link.task.counts_classes:
        return Problem(loss, labels("classes"), "Classifier")
    if allowed.high == 1:
        return Problem(loss, labels("binary") if allowed.holds(0) else Y / 25)
    has_zeros = allowed.whole or "Zero" in type(loss).__name__
    return Problem(loss, labels("count" if has_zeros else "positive"))


PROBLEMS = [
    *map(problem_of, [*LOSSES, QUANTILE, QUANTILE.replace(link="log"), fo.Huber() + fo.SquaredError()]),
    *(replace(problem_of(loss), marks=(needs_starts,)) for loss in DISTRIBUTIONS),
    *(problem for family in families.PROBLEMS.values() for problem in family),
]


class AfterRound(xgb.callback.TrainingCallback):
    """Keeps what `look` makes of the booster, or of the first fold's, after each round."""

    def __init__(self, look):
        self.look, self.found = look, []

    def after_iteration(self, model, *_):
        self.found.append(self.look(model if isinstance(model, xgb.Booster) else model.cvfolds[0].bst))

    def in_lightgbm(self, env):
        self.found.append(self.look(env.model if isinstance(env.model, lgb.Booster) else env.model.boosters[0]))


class FirstFold(xgb.callback.TrainingCallback):
    def after_training(self, model):
        self.booster = model.cvfolds[0].bst
        return model


@dataclass
class Job:
    problem: Problem
    params: dict
    stops_early: bool = False
    has_margins: bool = False

    def _shape(self):
        """Of one row's margins."""
        return np.shape(self.problem.loss.intercept(self.problem.y, row_data=self._columns()))

    def _known(self):
        return np.multiply.outer(X[:, 4] / 4, np.ones(self._shape()))

    def for_xgboost(self):
        """XGBoost's own loop reads `base_margin` before it first calls the loss."""
        name = "num_class" if is_multiclass(self.problem.loss) else "num_target"
        return self.params | ({name: self._shape()[0]} if self.has_margins and self._shape() else {})

    def _columns(self):
        return self.problem.row_data | ({} if self.problem.qid is None else {"qid": self.problem.qid})

    def dmatrix(self, rows=slice(None)):
        given = {"qid": self.problem.qid, "base_margin": self._known() if self.has_margins else None}
        given = {name: column[rows] for name, column in given.items() if column is not None}
        dmatrix = xgb.DMatrix(FRAME[rows], self.problem.y[rows], enable_categorical=True, **given)
        return fo.attach(dmatrix, **{name: column[rows] for name, column in self.problem.row_data.items()})

    def dataset(self, rows=slice(None)):
        sizes = None if self.problem.qid is None else np.unique(self.problem.qid[rows], return_counts=True)[1]
        known = self._known()[rows] if self.has_margins else None
        dataset = lgb.Dataset(FRAME[rows], self.problem.y[rows], group=sizes, init_score=known)
        return fo.attach(dataset, **{name: column[rows] for name, column in self.problem.row_data.items()})

    def for_lightgbm(self):
        (n_outputs,) = self._shape() or [1]
        return QUIET | {"objective": self.problem.loss, "num_class": n_outputs, "eta": 0.3} | self.params

    def xgboost_train(self, train, n_rounds, callbacks):
        stopping = {"evals": [(self.dmatrix(slice(1500, None)), "valid")], "early_stopping_rounds": 50}
        options = {"callbacks": callbacks, "verbose_eval": False} | (stopping if self.stops_early else {})
        return train(self.for_xgboost(), self.dmatrix(slice(1500)), n_rounds, obj=self.problem.loss, **options)

    def xgboost_cv(self, cv, n_rounds, callbacks):
        cv(
            self.for_xgboost(),
            self.dmatrix(),
            n_rounds,
            obj=self.problem.loss,
            callbacks=[*callbacks, fold := FirstFold()],
        )
        return fold.booster

    def xgboost_fit(self, module, n_rounds, callbacks):
        options = {"n_estimators": n_rounds, "callbacks": callbacks, "enable_categorical": True} | self.params
        estimator = getattr(module, f"XGB{self.problem.estimator}")(objective=self.problem.loss, **options)
        return estimator.fit(FRAME, self.problem.y, **self._of_fit("qid", self.problem.qid)).get_booster()

    def lightgbm_train(self, train, n_rounds, callbacks):
        stopping = [lgb.early_stopping(50, verbose=False)] if self.stops_early else []
        data, valid = self.dataset(slice(1500)), [self.dataset(slice(1500, None))] if self.stops_early else None
        return train(self.for_lightgbm(), data, n_rounds, valid, callbacks=[*callbacks, *stopping])

    def lightgbm_cv(self, cv, n_rounds, callbacks):
        options = {"nfold": 2, "stratified": False, "return_cvbooster": True, "callbacks": callbacks}
        return cv(self.for_lightgbm(), self.dataset(), n_rounds, **options)["cvbooster"].boosters[0]

    def lightgbm_fit(self, module, n_rounds, callbacks):
        options = {"objective": self.problem.loss, "n_estimators": n_rounds, "verbose": -1} | self.params
        sizes = None if self.problem.qid is None else np.bincount(self.problem.qid)
        estimator = getattr(module, f"LGBM{self.problem.estimator}")(**options)
        return estimator.fit(FRAME, self.problem.y, callbacks=callbacks, **self._of_fit("group", sizes)).booster_

    def _of_fit(self, name, queries):
        given = {name: queries, "row_data": self.problem.row_data or None}
        return {name: value for name, value in given.items() if value is not None}

    def trained(self, route, n_rounds, *callbacks):
        method, entry_point = ROUTES[route]
        return method(
            self, entry_point, n_rounds, [one.in_lightgbm if "lightgbm" in route else one for one in callbacks]
        )


ROUTES = {
    "train": (Job.xgboost_train, fo.train),
    "cv": (Job.xgboost_cv, fo.cv),
    "estimator": (Job.xgboost_fit, fo),
    "xgboost.train": (Job.xgboost_train, xgb.train),
    "xgboost.cv": (Job.xgboost_cv, xgb.cv),
    "xgboost's estimator": (Job.xgboost_fit, xgb),
    "lightgbm: train": (Job.lightgbm_train, fo.lightgbm.train),
    "lightgbm: cv": (Job.lightgbm_cv, fo.lightgbm.cv),
    "lightgbm: estimator": (Job.lightgbm_fit, fo.lightgbm),
    "lightgbm.train": (Job.lightgbm_train, lgb.train),
    "lightgbm.cv": (Job.lightgbm_cv, lgb.cv),
    "lightgbm's estimator": (Job.lightgbm_fit, lgb),
}
TRAINS = [route for route in ROUTES if route.endswith("train")]
BOOSTERS = {
    False: [{}, {"subsample": 0.7, "colsample_bytree": 0.7}, {"booster": "dart", "rate_drop": 0.3}],
    True: [{}, {"subsample": 0.7, "subsample_freq": 1}, {"boosting_type": "dart", "skip_drop": 0, "drop_rate": 0.3}],
}


def can_train(route, problem):
    """The libraries' own estimators take the simplest losses alone, and LightGBM's own folds no per-row data."""
    if route == "lightgbm.cv":
        return not problem.row_data
    is_simple = describe(problem.loss).link.is_identity and not (problem.row_data or problem.marks)
    return "'s" not in route or (is_simple and problem.estimator == "Regressor")


def drawn_jobs():
    """Every loss in each library by some route, and a loss with a shift by every route."""
    random = np.random.default_rng(0)

    def drawn(problem, route):
        params = BOOSTERS["lightgbm" in route][random.integers(3)]
        is_shifted, (has_margins, stops_early) = describe(problem.loss).shift is not None, random.random(2) < 0.4
        job = Job(problem, params, is_shifted and stops_early and "drop_rate" not in params, has_margins)
        return pytest.param(job, route, int(random.integers(1, 7)), id=f"{problem.loss}-{route}", marks=problem.marks)

    for problem in PROBLEMS:
        for is_lightgbm in (False, True):
            routes = [route for route in ROUTES if ("lightgbm" in route) == is_lightgbm and can_train(route, problem)]
            yield drawn(problem, str(random.choice(routes)))
    for problem in (Problem(QUANTILE, Y), Problem(NORMAL, Y, marks=(needs_starts,))):
        yield from (drawn(problem, route) for route in ROUTES if can_train(route, problem))


def saved(booster):
    return booster.save_raw() if isinstance(booster, xgb.Booster) else booster.model_to_string()


def loaded(stored):
    return lgb.Booster(model_str=stored) if isinstance(stored, str) else xgb.Booster(model_file=stored)


def predicted(booster, frame=NEW, **options):
    data = frame if isinstance(booster, lgb.Booster) else xgb.DMatrix(frame, enable_categorical=True)
    return booster.predict(data, **options)


def assert_same(found, expected):
    assert type(found) in (xgb.Booster, lgb.Booster)
    assert_allclose(predicted(found), predicted(expected, FRAME), rtol=1e-4, atol=1e-5)
    assert fo.loss_of(found) == fo.loss_of(expected) is not None
    report, wanted = (fo.held_back(model) or {} for model in (found, expected))
    assert_allclose(report.pop("shift", []), wanted.pop("shift", []), rtol=1e-4, atol=1e-5)
    assert report == wanted


@pytest.mark.parametrize("job, route, n_rounds", list(drawn_jobs()))
def test_a_checkpoint_is_a_training_of_its_rounds_and_changes_nothing(job, route, n_rounds):
    final = job.trained(route, n_rounds + 2, saving := AfterRound(saved))
    assert_same(loaded(saving.found[n_rounds - 1]), job.trained(route, n_rounds))
    assert_same(final, job.trained(route, n_rounds + 2))


@pytest.mark.parametrize("route", TRAINS)
@pytest.mark.parametrize("loss", [fo.Gamma(), *SHIFTED], ids=repr)
def test_so_are_copies_pickles_and_predictions(route, loss):
    def look(booster):
        copies = copy.deepcopy(booster), copy.copy(booster), pickle.loads(pickle.dumps(booster))
        return copies, predicted(booster), fo.loss_of(booster)

    job = Job(Problem(loss, Y), {})
    job.trained(route, 5, looking := AfterRound(look))
    (copies, prediction, its_loss), expected = looking.found[2], job.trained(route, 3)
    for one in copies:
        assert_same(one, expected)
    assert_allclose(prediction, predicted(expected), rtol=1e-4, atol=1e-5)
    assert its_loss == loss


@pytest.mark.parametrize("route", TRAINS)
def test_so_are_the_first_rounds_that_a_callback_asks_for(route):
    first_two = {"num_iteration": 2} if "lightgbm" in route else {"iteration_range": (0, 2)}
    job = Job(Problem(QUANTILE, Y), {})
    job.trained(route, 4, looking := AfterRound(lambda booster: predicted(booster, **first_two)))
    assert_allclose(looking.found[-1], predicted(job.trained(route, 2)), rtol=1e-5)


@pytest.mark.parametrize("route", TRAINS)
@pytest.mark.parametrize("loss", [fo.Gamma(), *SHIFTED], ids=repr)
def test_so_is_the_booster_of_a_training_that_a_callback_interrupts(route, loss):
    def interrupt(booster):
        if len(keeping.found) == 2:
            raise KeyboardInterrupt
        return booster

    job = Job(Problem(loss, Y), {})
    with pytest.raises(KeyboardInterrupt):
        job.trained(route, 9, keeping := AfterRound(interrupt))
    assert_same(keeping.found[0], job.trained(route, 3))


@pytest.mark.parametrize("route", ["train", "xgboost.train"])
def test_a_failure_after_the_last_round_does_not_shift_the_booster_again(route):
    class Fails(AfterRound):
        def after_training(self, model):
            raise OSError("the disk is full")

    job = Job(Problem(QUANTILE, Y), {})
    with pytest.raises(OSError, match="the disk is full"):
        job.trained(route, 3, keeping := Fails(lambda booster: booster))
    assert_same(keeping.found[0], job.trained(route, 3))


@needs_starts
@pytest.mark.parametrize("route", TRAINS)
@pytest.mark.filterwarnings("error")
def test_a_model_that_is_refused_at_its_end_gives_no_warning_as_well(route):
    job = Job(Problem(fo.distributions.StudentT(), np.where(np.arange(len(Y)) % 5, 200, 20 * Y)), {})
    with pytest.raises(ValueError, match="the spread has collapsed"):
        job.trained(route, 100, AfterRound(lambda booster: None))


@needs_starts
@pytest.mark.parametrize("route", ["train", "lightgbm: train"])
@pytest.mark.parametrize("stops_early", [False, True])
def test_a_checkpoint_past_the_best_round_ends_there(route, stops_early):
    job = Job(Problem(NORMAL, Y), {"eta": 1, "max_depth": 8}, stops_early)
    job.trained(route, 16, saving := AfterRound(saved))
    expected = job.trained(route, 14)
    assert_same(loaded(saving.found[13]), expected)
    assert (expected.num_boosted_rounds() if route == "train" else expected.current_iteration()) < 14


@needs_starts
@pytest.mark.parametrize("params", [{}, {"booster": "dart", "one_drop": 1}])
def test_each_fold_ends_where_it_would_have_after_the_best_round(params):
    def folds(n_rounds, **options):
        options |= {"obj": NORMAL, "nfold": 5, "return_models": True}
        return fo.cv(params | {"eta": 0.7}, xgb.DMatrix(X, Y), n_rounds, **options)

    log, stopped = folds(100, early_stopping_rounds=15)
    values = [NORMAL.value(Y[rows], model.predict(xgb.DMatrix(X[rows]))) for model, rows in stopped]
    assert log["test-Normal-mean"].iloc[-1] == pytest.approx(np.mean(values), rel=1e-5)
    for (model, _), (expected, _) in zip(stopped, folds(len(log))[1], strict=True):
        assert model.num_boosted_rounds() == expected.num_boosted_rounds()


@pytest.mark.parametrize("route", TRAINS)
@pytest.mark.parametrize("loss", [fo.Gamma(), *SHIFTED], ids=repr)
def test_a_training_resumes_from_a_checkpoint_as_if_it_had_not_ended(route, loss):
    job, (method, train) = Job(Problem(loss, Y), {}), ROUTES[route]
    whole = job.trained(route, 6, saving := AfterRound(saved))
    earlier = {"init_model" if "lightgbm" in route else "xgb_model": loaded(saving.found[2])}
    assert_same(method(job, partial(train, **earlier), 3, []), whole)


@needs_starts
def test_outputs_that_take_turns_keep_them_in_trainings_of_one_round():
    params, model = {"monotone_constraints": "(1,0,0,0,0)", "eta": 0.1}, None
    loss, dtrain = NORMAL.replace(fit_spread=False), xgb.DMatrix(X, Y)
    for _ in range(5):
        model = fo.train(params, dtrain, 1, obj=loss, xgb_model=model)
    assert_allclose(model.predict(dtrain), fo.train(params, dtrain, 5, obj=loss).predict(dtrain), atol=1e-4)


def test_the_libraries_own_checkpoints_open_without_fastobj(tmp_path):
    def in_xgboost(n_rounds, **options):
        return fo.train({}, xgb.DMatrix(X, Y), n_rounds, obj=loss, **options)

    def in_lightgbm(n_rounds, **options):
        return fo.lightgbm.train(QUIET, lgb.Dataset(X, Y), n_rounds, obj=loss, **options)

    loss = QUANTILE.replace(link="log")
    in_xgboost(6, callbacks=[xgb.callback.TrainingCheckPoint(tmp_path, interval=3)])
    in_lightgbm(6, callbacks=[lambda env: env.model.save_model(tmp_path / f"model_{env.iteration}.txt")])
    checkpoints = xgb.Booster(model_file=tmp_path / "model_3.ubj"), lgb.Booster(model_file=tmp_path / "model_3.txt")
    expected = in_xgboost(4).predict(xgb.DMatrix(X)), in_lightgbm(4).predict(X)
    assert_allclose(predict_without_fastobj(checkpoints, tmp_path), expected, rtol=1e-5)


@pytest.mark.parametrize("loss", [fo.Gamma(), *SHIFTED], ids=repr)
def test_what_is_written_into_the_trees_leaves_names_categories_and_attributes(loss):
    note = 'größe "\\n" \t 😀'
    job, noting = Job(Problem(loss, Y), {}, has_margins=True), AfterRound(lambda booster: booster.set_attr(note=note))
    model = loaded(saved(job.trained("train", 3, noting)))
    assert model.feature_names == list(FRAME) and model.attr("note") == note
    assert_array_equal(predicted(model), predicted(model, FRAME))


@pytest.mark.parametrize("train", [lgb.train, fo.lightgbm.train])
@pytest.mark.parametrize("objective", ["regression", lambda margins, _: (margins - Y, np.ones(len(Y)))])
def test_a_model_that_is_trained_with_anothers_parameters_has_none_of_its_notes(train, objective):
    old = fo.lightgbm.train(QUIET, lgb.Dataset(X, Y), 3, obj=QUANTILE)
    new = train(loaded(saved(old)).params | {"objective": objective}, lgb.Dataset(X, Y), 3)
    assert fo.held_back(old) and fo.held_back(new) is None and fo.loss_of(new) is None


DAYS = np.random.default_rng(0).uniform(100, 1000, len(X))
CLAIMS = np.random.default_rng(1).poisson(0.003 * DAYS * np.exp(X[:, 0] / 2))
EDITS = {
    "pruning": {"process_type": "update", "updater": "prune", "max_depth": 2},
    "refreshing": {"process_type": "update", "updater": "refresh"},
    "dropout": {"booster": "dart", "rate_drop": 0.3},
}


@pytest.mark.parametrize("train", [fo.train, xgb.train])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.filterwarnings("ignore:.*manually specified the `updater`")
def test_a_start_in_the_first_trees_outlasts(edit, train):
    dtrain, loss = xgb.DMatrix(X, CLAIMS, base_margin=np.log(DAYS)), fo.Poisson()
    first = {"max_depth": 3} | (EDITS[edit] if edit == "dropout" else {})
    model = train(first, dtrain, 20, obj=loss)
    edited = train({"max_depth": 3} | EDITS[edit], dtrain, 20, obj=loss, xgb_model=model.copy())
    totals = [np.exp(one.predict(dtrain, output_margin=True)).sum() for one in (model, edited)]
    assert_allclose(totals, CLAIMS.sum(), rtol=0.05)


def test_a_built_in_objective_may_not_prune_such_a_model():
    dtrain = xgb.DMatrix(X, CLAIMS, base_margin=np.log(DAYS))
    model = fo.train({}, dtrain, 3, obj=fo.Poisson())
    with pytest.raises(ValueError, match="in its first trees.*Go on with its own loss"):
        fo.train(EDITS["pruning"] | {"objective": "count:poisson"}, dtrain, 3, xgb_model=model)


@needs_starts
def test_under_dropout_a_model_that_stops_scores_what_the_log_says():
    log, valid = {}, xgb.DMatrix(X[1500:], Y[1500:])
    options = {"evals": [(valid, "valid")], "evals_result": log, "verbose_eval": False}
    params = {"booster": "dart", "one_drop": 1, "eta": 1}
    model = fo.train(params, xgb.DMatrix(X[:1500], Y[:1500]), 30, obj=NORMAL, **options)
    (logged,) = log["valid"].values()
    assert model.num_boosted_rounds() < len(logged)
    assert NORMAL.value(Y[1500:], model.predict(valid)) == pytest.approx(logged[-1], rel=1e-4)
