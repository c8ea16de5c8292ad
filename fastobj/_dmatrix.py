"""The only module that touches XGBoost's C API: views of labels, weights and margins, with no copy."""

import ctypes
import json
import re
from functools import cache
from typing import Any

import numpy as np
import xgboost
from xgboost.core import _LIB, _check_call

XGBOOST_VERSION = tuple(int(part) for part in re.findall(r"\d+", xgboost.__version__)[:2])


class _Borrowed:
    """Memory that XGBoost owns, as NumPy can see it. Holding the owner keeps it from being freed."""

    def __init__(self, owner: Any, address: int | None, shape: tuple[int, ...]) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "typestr": "=f4", "data": (address, True), "shape": shape}


def _view(owner: Any, address: int | None, shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape, np.float32) if 0 in shape else np.asarray(_Borrowed(owner, address, shape))


def view_of(dmatrix: xgboost.DMatrix, field: str) -> np.ndarray:
    """A flat, read-only view of the live "label" or "weight" storage, empty if there is none.

    `set_label` rewrites that storage and `set_weight` moves it, and neither leaves a trace. So every call
    asks for the address again, which takes microseconds, and no view outlives its call.
    """
    length, address = ctypes.c_uint64(), ctypes.c_void_p()
    _check_call(_LIB.XGDMatrixGetFloatInfo(dmatrix.handle, field.encode(), ctypes.byref(length), ctypes.byref(address)))
    return _view(dmatrix, address.value, (length.value,))


@cache
def _request(margin: bool, training: bool) -> bytes:
    every_tree = {"iteration_begin": 0, "iteration_end": 0, "strict_shape": False}
    return json.dumps({"type": int(margin), "training": training, **every_tree}).encode()


def view_of_prediction(
    booster: xgboost.Booster, dmatrix: xgboost.DMatrix, *, margin: bool, training: bool
) -> np.ndarray:
    """What `Booster.predict` would copy out. It is read-only, and valid until this booster predicts again."""
    shape, n_dimensions, address = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_uint64(), ctypes.c_void_p()
    results = map(ctypes.byref, (shape, n_dimensions, address))
    _check_call(_LIB.XGBoosterPredictFromDMatrix(booster.handle, dmatrix.handle, _request(margin, training), *results))
    return _view(booster, address.value, tuple(shape[: n_dimensions.value]))
