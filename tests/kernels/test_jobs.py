"""Jobs: prepared once for a dataset, and never run on columns of another form."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastobj as fo
from fastobj._passes.threads import run_once
from fastobj_kernels.formulas import squared
from fastobj_kernels.loops import elementwise
from fastobj_kernels.runtime import jobs, layout
from tests.helpers.catalogue import data_for, matrix, weights_for

pytestmark = pytest.mark.platform


@pytest.mark.parametrize("subject", [fo.Logistic(), fo.Quantile(), fo.Softmax(), fo.Huber().metric()], ids=repr)
def test_a_warm_call_prepares_nothing(subject, monkeypatch):
    y, margin = data_for(getattr(subject, "loss", subject))
    dtrain, expected = matrix(y), subject(margin + 1, matrix(y))
    subject(margin, dtrain)
    monkeypatch.delattr(layout, "plan")
    assert_array_equal(subject(margin + 1, dtrain), expected)


@pytest.mark.parametrize("delta, n_passes", [(1, 2), (0.01, 3)])
def test_robust_losses_sample_twice_only_when_their_cap_bites(delta, n_passes, launches):
    y, margin = data_for(fo.Huber())
    fo.Huber(delta=delta)(margin, matrix(y))
    assert len(launches) == n_passes


def test_a_kept_job_follows_every_change_of_form():
    loss = fo.custom_loss(hessian="secant")(lambda y, margin, cost: cost * np.abs(margin - y))()
    y, margin = data_for(fo.AbsoluteError())
    dtrain, weight, two = fo.attach(matrix(y), cost=y**2), weights_for(len(y)), np.column_stack([y, 3 * y])

    def assert_as_new(y, margin, weight, cost):
        assert_array_equal(loss(margin, dtrain), loss(y, margin, weight, {"cost": cost}))

    assert_as_new(y, margin, None, y**2)
    assert_as_new(y, 0.5, None, y**2)
    dtrain.set_weight(weight)
    assert_as_new(y, margin, weight, y**2)
    dtrain.set_label(two)
    assert_as_new(two, two / 2, weight, y**2)
    fo.attach(dtrain, cost=two**2)
    assert_as_new(two, two / 2, weight, two**2)


def test_a_bad_row_leaves_no_trace_in_a_kept_job():
    loss, (y, margin) = fo.Huber(), data_for(fo.Huber(), 50_000)
    dtrain = matrix(y)
    with pytest.raises(ValueError, match="margin nan in row 49999"):
        loss(np.append(margin[:-1], np.nan), dtrain)
    assert_array_equal(loss(margin, dtrain), loss(y, margin))


@pytest.mark.parametrize(
    "make", [fo.Huber, fo.Softmax, fo.custom_loss(intercept=0)(lambda y, margin: (margin - y) ** 2)]
)
def test_buffers_go_with_their_loss_at_once(make):
    loss = make()
    y, margin = data_for(loss)
    dtrain = matrix(y)
    loss.metric()(margin, dtrain)
    buffer = weakref.ref(loss(margin, dtrain)[0])
    gc.disable()
    try:
        assert buffer() is not None
        del loss
        assert buffer() is None
    finally:
        gc.enable()


def test_addresses_are_numpys_own():
    table = np.zeros((5, 3), "float32")
    arrays = [table, table[1:, 2], table[::-1], np.broadcast_to(table[2], (4, 3)), table.view(np.matrix), jobs.ones(3)]
    assert jobs.Columns(arrays).addresses == [array.ctypes.data for array in arrays]


def test_row_numbers_are_64_bit():
    """Columns that repeat one value make 2^31 rows out of no memory."""
    n_rows = 2**31 + 5
    inputs = jobs.Columns([jobs.constant(1, n_rows)] * 3)
    job = jobs.Job(elementwise.sum_loop(squared.label_term, 1, 0), inputs, jobs.NO_COLUMNS, elementwise.HEADER_SIZE)
    assert not job.run(inputs, jobs.NO_COLUMNS, elementwise.Header(0, 1, 0, 1))
    assert job.sums().tolist() == [[n_rows, n_rows]]


def test_a_job_refuses_columns_of_other_lengths():
    with pytest.raises(ValueError, match="shape"):
        run_once(elementwise.sum_loop(squared.label_term, 1, 0), [np.ones(n, "float32") for n in (3, 2, 3)], (), (), 1)
