"""XGBoost takes queries from a GPU. No test may need one, so CuPy and cuDF have stand-ins."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xgboost.dask
from numpy.testing import assert_array_equal

import fastobj as fo
from fastobj._adapters.dask.workers import _in_matrix_order
from tests.helpers.families import GROUPS
from tests.helpers.problems import X, labels
from tests.helpers.references import XGBOOST

needs_the_sort = pytest.mark.skipif(XGBOOST < (3, 0), reason="a worker sorts its rows from XGBoost 3.0")
ROWS, QID = np.arange(1000), np.random.default_rng(0).integers(0, 20, 1000)


class OnGPU:
    __cuda_array_interface__ = {}

    def __init__(self, values):
        self.get = lambda: values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


class GPUFrame(pd.DataFrame):
    _constructor = property(lambda self: GPUFrame)


def test_the_ranker_takes_them():
    class Ranker(fo.XGBRanker):
        def _create_ltr_dmatrix(self, ref, data, qid, **options):  # XGBoost itself reads them from the device
            return super()._create_ltr_dmatrix(ref, data, qid.get(), **options)

    options, y = {"objective": fo.LambdaRank(), "n_estimators": 2}, labels("classes")
    expected = fo.XGBRanker(**options).fit(X, y, qid=GROUPS).predict(X)
    assert_array_equal(Ranker(**options).fit(X, y, qid=OnGPU(GROUPS)).predict(X), expected)


@needs_the_sort
@pytest.mark.parametrize("frame", [GPUFrame, pd.DataFrame])
def test_attached_columns_follow_a_workers_sort(frame, monkeypatch):
    data, parts = xgboost.dask.data, [{"data": frame({"row": ROWS}), "qid": QID}]
    if frame is GPUFrame:
        monkeypatch.setattr(data, "concat", pd.concat)
    monkeypatch.setattr(data, "is_on_cuda", lambda value: isinstance(value, GPUFrame), raising=False)
    monkeypatch.setitem(sys.modules, "cudf", SimpleNamespace(DataFrame=GPUFrame))  # which XGBoost 3.2 imports itself
    monkeypatch.setattr(data, "import_cudf", lambda: sys.modules["cudf"], raising=False)
    stable = SimpleNamespace(argsort=partial(np.argsort, kind="stable"))  # as CuPy documents
    monkeypatch.setattr(data, "import_cupy", lambda: stable, raising=False)
    assert_array_equal(_in_matrix_order(parts, {"row": [ROWS]})["row"], data._get_worker_parts(parts)["data"][0]["row"])


@needs_the_sort
@pytest.mark.parametrize("name", ["sort_data_by_qid", "is_on_cuda"])
def test_no_default_stands_in_for_that_sort(name, monkeypatch):
    monkeypatch.delattr(xgboost.dask.data, name)
    with pytest.raises(RuntimeError, match=f"XGBoost {xgboost.__version__} .* has no {name}"):
        _in_matrix_order([{"data": X[:1000], "qid": QID}], {"row": [ROWS]})
