"""What is particular to some losses."""

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax

import fastobj as fo
from fastobj._model.description import describe
from tests.helpers import problems, references
from tests.helpers.catalogue import data_for, matrix
from tests.helpers.references import XGBOOST


@pytest.mark.parametrize(
    "special, general, factor",
    [
        (fo.Focal(gamma=0), fo.Logistic(), 1),
        (fo.Focal(gamma=0, alpha=0.8), fo.Logistic(scale_pos_weight=4), 0.2),
        (fo.SoftmaxFocal(gamma=0), fo.Softmax(), 1),
        (fo.Softmax(class_weight={1: 2}), fo.Softmax(class_weight=[1, 2, 1, 1]), 1),
        (fo.AsymmetricSquaredError(), fo.SquaredError(), 1),
        (fo.Expectile(), fo.SquaredError(), 0.5),
        (fo.Quantile(), fo.AbsoluteError(), 0.5),
        (fo.Tweedie(power=1), fo.Poisson(), 1),
        (fo.NegativeBinomial(dispersion=1e-8), fo.Poisson(), 1),
        (fo.Linex(a=1e-7), fo.SquaredError(), 1),
        *((cls(delta=1e7), fo.SquaredError(), 1) for cls in (fo.Huber, fo.PseudoHuber, fo.LogCosh, fo.Fair, fo.Cauchy)),
    ],
    ids=repr,
)
def test_reductions(special, general, factor):
    y, margin = data_for(special)
    assert_allclose(special.grad_hess(y, margin)[0], factor * general.grad_hess(y, margin)[0], rtol=1e-5, atol=1e-6)
    assert special.value(y, margin) == pytest.approx(factor * general.value(y, margin), rel=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3, 4, 5, 8, 9, 16, 17, 100])
@pytest.mark.parametrize("n_rows", [1, 7, 64, 3001])
def test_softmax_at_every_tile_shape(n_rows, n_classes):
    loss = fo.Softmax()
    y, margin = data_for(loss, n_rows, n_classes=n_classes)
    p = softmax(margin.astype(float), axis=1)
    assert_allclose(loss.grad_hess(y, margin)[0], p - np.eye(n_classes)[y.astype(int)], atol=1e-6)
    assert_allclose(loss.predict(margin), p, atol=1e-6)


@pytest.mark.parametrize("column", range(3))
def test_a_margin_of_minus_infinity_masks_a_class_in_predict_but_cannot_train(column):
    margin = np.where(np.arange(3) == column, -np.inf, np.zeros((40, 1)))
    assert_allclose(fo.Softmax().predict(margin), softmax(margin, axis=1), atol=1e-20)
    with pytest.raises(ValueError, match="margin -inf in row 0"):
        fo.Softmax().grad_hess(np.ones(40), margin)


def test_softmax_refuses_classes_it_does_not_have():
    with pytest.raises(ValueError, match="label 3.0 in row 1"):
        fo.Softmax(n_classes=3).intercept([0, 3])
    with pytest.raises(ValueError, match="label 1000000000.0 in row 1|label 1e.09 in row 1"):
        fo.Softmax().intercept([0, 1e9])
    with pytest.raises(ValueError, match="does not fit 3 classes"):
        fo.Softmax(n_classes=3, class_weight=[1, 2])


def test_predictions_apply_the_link():
    margin = np.linspace(-5, 5, 12).reshape(6, 2)
    assert_allclose(fo.Huber().predict(margin), margin, rtol=1e-6)
    assert_allclose(fo.Gamma().predict(margin), np.exp(margin), rtol=1e-6)
    assert_allclose(fo.Focal().predict(margin), expit(margin), rtol=1e-6)
    assert_allclose(fo.Quantile(alpha=[0.1, 0.9]).predict(-margin), -margin[:, ::-1], rtol=1e-6)


@pytest.mark.parametrize("loss", [fo.Focal(gamma=0), fo.Focal(gamma=5), fo.Focal(gamma=0.5, alpha=0.25)], ids=repr)
def test_calibrate_undoes_the_focal_optimum(loss):
    for share in (0.001, 0.2, 0.9):
        best = minimize_scalar(lambda m, s=share: references.per_row(loss, [1, 0], [m, m]) @ [s, 1 - s], (-2, 2)).x
        assert loss.calibrate(expit(best)) == pytest.approx(share, rel=1e-4)
    assert_allclose(loss.calibrate([0, 1]), [0, 1], atol=1e-20)
    with pytest.raises(ValueError, match="not margins.*row 1"):
        loss.calibrate([0.5, -2])


def test_intercepts_with_no_finite_minimum_are_the_clipped_mean():
    assert fo.Poisson().intercept([0, 0]) == pytest.approx(np.log(1e-6))
    assert fo.Logistic().intercept([1, 1]) == pytest.approx(np.log(1e6), rel=1e-6)
    assert fo.Focal().intercept([0, 0]) == pytest.approx(np.log(1e-6), rel=1e-6)


def test_quantile_intercept_is_a_label():
    assert fo.Quantile(alpha=0.3).intercept([5, 1, 4, 2, 3]) == 2
    assert fo.AbsoluteError().intercept([0, 0, 0, 7, -1]) == 0


def test_cauchy_intercept_finds_the_deeper_of_two_minima():
    y = np.concatenate([np.zeros(40), np.full(35, 1000.0), np.linspace(2000, 9000, 25)])
    assert abs(fo.Cauchy().intercept(y)) < 0.01


def test_robust_losses_still_split_when_delta_is_far_too_small():
    dtrain = xgb.DMatrix(problems.X, 1e5 * problems.labels("real"))
    loss = fo.Huber()
    assert xgb.train(loss.params(dtrain), dtrain, 20, obj=loss).predict(dtrain).std() > 5e4


def test_scale_comes_from_all_rows_when_the_sample_has_no_weight():
    y, margin = data_for(fo.AbsoluteError(), 200_000)
    weight = np.zeros(len(y))
    weight[100:200] = 1
    assert fo.AbsoluteError()(margin, matrix(y, weight))[1].sum() == pytest.approx(100, rel=1e-5)


def test_several_quantiles_never_cross(tmp_path):
    loss, dtrain = fo.Quantile(alpha=[0.45, 0.5, 0.55]), problems.dmatrix("real")
    if XGBOOST < (3, 4):
        with pytest.raises(ValueError, match="need XGBoost 3.4"):
            loss.params(dtrain)
        return
    booster = xgb.train(loss.params(dtrain), dtrain, 30, obj=loss)
    (saved,) = problems.predict_without_fastobj([booster], tmp_path)
    assert (np.diff(problems.margins(booster)) < 0).any() and (np.diff(saved) >= 0).all()
    assert_allclose(saved, loss.predict(problems.margins(booster)))
    with pytest.raises(ValueError, match="ascend"):
        fo.Quantile(alpha=[0.9, 0.1])


def test_softmax_focal_hessian_does_not_depend_on_where_a_row_lies():
    # It passes through zero, where a different rounding in the loop's scalar tail would be magnified.
    loss = fo.SoftmaxFocal(gamma=0.5)
    y, margin = data_for(loss, 512)
    in_threes = [loss.grad_hess(y[i : i + 3], margin[i : i + 3])[1] for i in range(0, len(y), 3)]
    assert_array_equal(np.concatenate(in_threes), loss.grad_hess(y, margin)[1])


@pytest.mark.parametrize("loss", [fo.Huber(), fo.Gamma(), fo.Focal(), fo.Softmax(), fo.Quantile(alpha=(0.1, 0.5, 0.9))])
def test_a_link_inverts_itself_and_agrees_with_its_kernel(loss):
    link, margins = describe(loss).link, np.array([1.5, -2, 0.5])
    predictions = link.apply_exactly(margins)
    assert_allclose(predictions, loss.predict([margins])[0], rtol=1e-6)
    assert_allclose(link.apply_exactly(link.invert(predictions)), predictions, rtol=1e-12)


@pytest.mark.parametrize("loss", [fo.Focal(alpha=0.25), fo.Logistic(scale_pos_weight=7)], ids=repr)
def test_calibrate_undoes_the_weight_in_one_column_or_two(loss):
    shares = np.array([0.02, 0.5, 0.9])
    scores = loss.predict([loss.intercept([1, 0], [share, 1 - share]) for share in shares])
    assert_allclose(loss.calibrate(scores), shares, rtol=1e-4)
    assert_allclose(loss.calibrate(np.c_[1 - scores, scores]), np.c_[1 - shares, shares], rtol=1e-4)
    assert_allclose(loss.calibrate(np.c_[scores, scores]), np.c_[shares, shares], rtol=1e-4)
    with pytest.raises(ValueError, match="not margins"):
        loss.calibrate([0.5, -2])
