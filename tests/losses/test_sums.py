"""What any loss can do beside training: give each row's value, be plotted, and be added to another."""

import json
import pickle

import lightgbm
import numpy as np
import pytest
import xgboost as xgb
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastobj as fo
import fastobj.lightgbm
from fastobj import distributions
from fastobj._kinds import terms
from fastobj._kinds.classes import Classes
from fastobj_kernels.runtime.jobs import Job
from tests.helpers import across_rows, calls, textbook
from tests.helpers.catalogue import DISTRIBUTIONS, LOSSES, weights_for
from tests.helpers.problems import MATCHING, X, dmatrix, labels, margins, needs_starts

N_ROWS = 100
ROW_DATA = {"qid": np.arange(N_ROWS) % 7, "bag": np.arange(N_ROWS) // 9, "cost": np.linspace(0.5, 2, N_ROWS)}
CROSS_ENTROPY = fo.custom_loss(link="softmax")(textbook.cross_entropy)()
PRICED = fo.custom_loss(lambda y, margin, cost: cost * (margin - y) ** 2)()
WITH_ROW_VALUES = [
    *((loss, loss) for loss in (*LOSSES, *DISTRIBUTIONS, fo.AFT(), fo.Quantile(alpha=(0.1, 0.9)))),
    (fo.Softmax(class_weight={1: 3}, smoothing=0.1), fo.Softmax()),
    (fo.Poisson().with_offset("cost"), fo.Poisson()),
    (CROSS_ENTROPY, fo.Softmax()),
    (PRICED, fo.Huber()),
    (fo.custom_loss(hessian="abs")(lambda y, margin: sum(np.tanh(margin * k - y) for k in range(200)))(), fo.Huber()),
]


def data_for(like):
    return calls._data(like, N_ROWS)


@pytest.mark.slow
@pytest.mark.any_xgboost
@pytest.mark.parametrize("loss, like", WITH_ROW_VALUES, ids=lambda loss: repr(loss)[:30])
def test_per_row_is_the_value_of_each_row_alone(loss, like):
    y, scores = data_for(like)
    alone = [loss.value(y[[i]], scores[[i]], row_data={"cost": ROW_DATA["cost"][[i]]}) for i in range(0, N_ROWS, 9)]
    found = loss.per_row(y, scores, row_data=ROW_DATA)
    assert found.shape == (N_ROWS,) and found.dtype == np.float64
    assert_allclose(found[::9], alone, rtol=1e-5, atol=1e-6)


def test_per_row_of_groups_and_targets_averages_to_the_value():
    (y, scores), weights = data_for(fo.Huber()), weights_for(N_ROWS)
    for loss, *call in [(fo.GroupSquaredError(), y, scores), (fo.Huber(), np.c_[y, y], np.c_[scores, -scores])]:
        mean = np.average(loss.per_row(*call, weights, row_data=ROW_DATA), weights=weights)
        assert mean == pytest.approx(loss.value(*call, weights, row_data=ROW_DATA))
    with pytest.raises(ValueError, match="the label -1.0 in row 1"):
        fo.Poisson().per_row([1, -1], [0, 0])


@pytest.mark.parametrize("loss", [fo.Cox(), fo.LambdaRank(), fo.GroupSoftmax()], ids=repr)
def test_a_loss_of_whole_groups_has_no_row_values_and_no_curve(loss):
    with pytest.raises(ValueError, match="has no value for each row: it"):
        loss.per_row(np.ones(N_ROWS), np.ones(N_ROWS), row_data=ROW_DATA)
    with pytest.raises(ValueError, match="no value for each row"):
        fo.Huber() + loss if loss.by else loss + loss
    with pytest.raises(ValueError, match="depends on the other rows"):
        loss.plot()


@pytest.mark.any_xgboost
@pytest.mark.parametrize(
    "loss",
    [
        *(fo.Huber(), fo.Focal(), fo.Gamma().with_offset("cost"), fo.Softmax(), fo.Quantile(alpha=(0.4, 0.4001))),
        *(
            distributions.Normal(),
            fo.AFT(),
            fo.Huber() + PRICED,
            fo.custom_loss(lambda y, margin: y / margin + np.log(margin))(),
        ),
    ],
    ids=repr,
)
def test_plot_draws_the_loss_and_its_slope(loss):
    axes = Figure().subplots()
    assert loss.plot(axes, row_data={"cost": 2}) is axes
    assert [line.get_label() for line in axes.lines] == ["loss", "gradient", "Hessian"]
    (x, values), (_, gradients), (_, hessians) = (line.get_data() for line in axes.lines)
    assert np.isfinite(values).mean() > 0.9 and np.nanmin(hessians) >= 0
    assert np.nanmedian(np.abs(np.gradient(values, x) - gradients)) < 1e-2 * np.nanmedian(np.abs(gradients))


def test_plot_makes_its_own_axes_around_the_label():
    axes = fo.Huber().plot(y=1e5)
    assert axes.lines[0].get_xdata()[100] == 1e5 and axes.lines[0].get_ydata()[100] == 0
    axes.figure.clear()


PAIRS = [
    (fo.Huber(), fo.AbsoluteError()),
    (fo.Poisson(), fo.Tweedie()),
    (fo.Focal(), fo.Logistic()),
    (fo.SoftmaxFocal(), CROSS_ENTROPY),
    (distributions.LogNormal(), distributions.Gamma()),
    (fo.AFT(), fo.AFT(distribution="logistic")),
    (fo.Huber(), PRICED),
    (fo.Huber(), fo.GroupSquaredError()),
    (fo.Huber(), fo.GroupSquaredError() + across_rows.pairwise()),
    (fo.Poisson().with_offset("cost"), across_rows.poisson_of_the_mean().with_offset("cost")),
]


@pytest.mark.any_xgboost
@pytest.mark.parametrize("a, b", PAIRS, ids=lambda loss: repr(loss)[:20])
def test_a_sum_has_the_sum_of_the_values_and_gradients(a, b):
    total, call = a + np.float64(4) * b, (*data_for(a.with_offset(None)), weights_for(N_ROWS))
    for method in ("value", "per_row", "grad_hess"):
        found, of_a, of_b = (np.array(getattr(x, method)(*call, row_data=ROW_DATA), ndmin=2)[0] for x in (total, a, b))
        assert_allclose(found, of_a + 4 * of_b, rtol=1e-5, atol=1e-5)
    assert total == fo.from_dict(json.loads(json.dumps(total.to_dict()))) == pickle.loads(pickle.dumps(total))
    assert total == sum([a, 8 * b / 2]) != a + b and len({total, a + b * 4}) == 1


def test_a_sums_threads_bind_its_terms(always_parallel, launches):
    y, total = np.ones(100_000), fo.Huber(n_threads=2) + fo.Fair()
    for n_threads in (1, 2):
        total.replace(n_threads=n_threads)(y, y)
        assert max(count for _, count in launches) == n_threads


def test_a_loss_of_each_target_and_one_of_all_add_up_as_their_values_do():
    total, y, scores = fo.SquaredError() + across_rows.distance(), X[:9, :2], X[:9, 2:4].astype(float)
    nudge = np.eye(18)[3].reshape(9, 2) / 100
    slope = 9 * (total.value(y, scores + nudge) - total.value(y, scores - nudge)) * 50
    assert total.grad_hess(y, scores)[0][1, 1] == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: fo.Huber() + fo.Poisson(), "one has the identity link, and the other the log link"),
        (lambda: fo.Huber() + fo.Quantile(alpha=(0.1, 0.9)), "at the quantiles"),
        (lambda: fo.Poisson() + fo.AFT(), "times that may be censored"),
        (lambda: fo.Softmax(n_classes=3) + fo.Softmax(n_classes=4), "different numbers of classes"),
        (lambda: fo.Poisson() + fo.Gamma().with_offset("cost"), "different offsets"),
        (lambda: fo.Huber() - fo.Fair(), "bends the wrong way"),
        (lambda: np.nan * fo.Huber(), "must be a finite number >= 0"),
        (lambda: fo.Huber() + 1, "only a loss can be added"),
        (lambda: fo.Huber() + fo.metrics.MAE(), "A metric has no gradient"),
        (lambda: fo.Huber() * fo.Huber(), "only by a number"),
        (lambda: fo.from_dict({"name": "sum", "terms": [{"name": "MAE"}], "weights": [1]}), "must be a single loss"),
        (lambda: sum([fo.Huber()] * 33), "from 1 to 32 losses"),
    ],
)
def test_other_sums_are_refused_with_the_reason(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    "loss, kind",
    [
        (fo.SquaredError(), "real"),
        (fo.Quantile(alpha=0.9), "real"),
        (fo.Poisson(), "count"),
        (fo.Logistic(), "binary"),
        (fo.Softmax(), "classes"),
        (fo.Softmax(class_weight={1: 5}), "classes"),
        (fo.SoftmaxFocal(), "classes"),
        pytest.param(distributions.Normal(), "real", marks=needs_starts),
    ],
    ids=repr,
)
def test_a_multiple_of_a_loss_trains_as_that_loss_does(loss, kind):
    scaled = 2.0**-20 * loss + 0 * loss
    found, expected = (fo.train(MATCHING, dmatrix(kind), 5, obj=one) for one in (scaled, loss))
    assert_allclose(found.predict(xgb.DMatrix(X)), expected.predict(xgb.DMatrix(X)), atol=1e-4)
    assert fo.loss_of(found) == scaled


@pytest.mark.parametrize(
    "loss, other", [(fo.Poisson(), fo.Tweedie()), (fo.AFT(distribution="logistic"), fo.AFT())], ids=repr
)
def test_a_sum_keeps_the_limit_that_a_term_puts_on_a_leaf(loss, other):
    dtrain = xgb.DMatrix(X, 1 + labels("count"))
    assert (0.01 * other + loss).params(dtrain).get("max_delta_step") == loss.params(dtrain).get("max_delta_step")


@pytest.mark.parametrize("other", [CROSS_ENTROPY, fo.Softmax()], ids=["custom", "catalogue"])
def test_a_sum_over_classes_starts_where_its_leading_term_does(other):
    leader, y = fo.Softmax(class_weight={1: 5}), labels("classes")
    assert_allclose((0.01 * other + leader).intercept(y), leader.intercept(y))
    assert_allclose((other + 0.01 * leader).intercept(y), other.intercept(y))
    assert (other + fo.Softmax(n_classes=5)).intercept(y).shape == (5,)


def test_a_sum_needs_curvature_from_one_of_its_terms():
    flat = fo.custom_loss(hessian="exact")(lambda y, margin: np.abs(margin - y))()
    y, scores = data_for(fo.Huber())
    assert (flat + fo.SquaredError()).grad_hess(y, scores)[1].all()
    with pytest.raises(ValueError, match="the Hessian is zero on every row"):
        (flat + 2 * flat).grad_hess(y, scores)


def test_a_sum_trains_to_its_own_minimum_and_its_weights_can_be_searched():
    total, y = fo.AsymmetricSquaredError(over=9) + 2 * PRICED, 1e5 * labels("real")
    row_data = {"cost": 1 + (X[:, 4] > 0)}
    start = total.intercept(y, row_data=row_data)
    assert abs(total.grad_hess(y, np.full(len(y), start), row_data=row_data)[0].mean()) < 10
    model = fo.XGBRegressor(objective=total, n_estimators=20, max_depth=3)
    searched = clone(model).set_params(objective__weights=(0, 1))
    dataset = fo.attach(lightgbm.Dataset(X, y), **row_data)
    fitted = [one.fit(X, y, row_data=row_data).predict(X) for one in (model, searched)]
    fitted += [fo.lightgbm.train({"verbose": -1, "num_leaves": 8}, dataset, 60, obj=total).predict(X)]
    own, of_one_term, by_lightgbm = (total.value(y, scores, row_data=row_data) for scores in fitted)
    assert max(own, by_lightgbm) < 0.95 * of_one_term


def test_a_catalogue_loss_takes_a_penalty_across_rows():
    @fo.custom_loss(link="logit")
    def gap(y, prediction, member):
        return (np.sum(prediction * member) / np.sum(member) - np.mean(prediction)) ** 2

    is_member = X[:, 0] > 0
    dtrain, gaps = fo.attach(dmatrix("binary"), member=is_member), []
    for weight in (0, 100):
        chances = fo.Logistic().predict(margins(fo.train(MATCHING, dtrain, 30, obj=fo.Logistic() + weight * gap())))
        gaps.append(chances[is_member].mean() - chances.mean())
    assert gaps[0] > 0.15 and abs(gaps[1]) < 0.02 and fo.metrics.AUC()(labels("binary"), chances) > 0.65


JOINED = {
    "with a floor": fo.SquaredError() + 3 * fo.AbsoluteError(),
    "led by a scaled term": 1e-3 * fo.Huber() + fo.Quantile(alpha=0.3),
    "with columns": fo.custom_loss(lambda y, margin, bag, cost: (bag + cost) * (margin - y) ** 4)()
    + PRICED
    + fo.Fair(),
    "with an offset": (fo.LogCosh() + PRICED).with_offset("cost"),
}


@pytest.mark.parametrize("name", JOINED)
@pytest.mark.parametrize("n_targets", [(), (3,)])
def test_a_sum_in_one_pass_is_that_of_its_terms_one_by_one(name, n_targets, monkeypatch):
    y, scores = 5 * np.random.default_rng(0).normal(size=(2, N_ROWS, *n_targets))
    loss, call = JOINED[name], (y, scores, weights_for(N_ROWS))

    def results():
        return [*loss(*call, ROW_DATA), *loss.grad_hess(*call, row_data=ROW_DATA), loss.value(*call, row_data=ROW_DATA)]

    with monkeypatch.context() as patch:
        patch.setattr(terms.Terms, "_add_up", None)
        found = results()
    monkeypatch.setattr(terms, "MOST_JOINED", 0)
    for part, expected in zip(found, results(), strict=True):
        assert_allclose(part, expected, rtol=2e-5, atol=1e-6 * np.abs(expected).max())


def test_a_sum_visits_all_rows_once(monkeypatch):
    y, scores = np.random.default_rng(0).normal(size=(2, 100_000))
    visits, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job, *call: visits.append(job.cells) or run(job, *call))
    JOINED["with a floor"](y, scores)
    JOINED["with a floor"].value(y, scores)
    assert [cells for cells in visits if cells > 20_000] == [100_000] * 2


def test_a_sum_of_other_kinds_computes_each_term_once(monkeypatch):
    calls, write = [], Classes.write_gradients
    monkeypatch.setattr(Classes, "write_gradients", lambda *call, **named: calls.append(1) or write(*call, **named))
    (fo.Softmax() + 0.1 * fo.SoftmaxFocal())(*data_for(fo.Softmax()))
    assert len(calls) == 2
