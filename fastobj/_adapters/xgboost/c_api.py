"""The only module that touches XGBoost's C API: views of labels, weights and margins, and its OpenMP."""

import ctypes
import json
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
import xgboost

from fastobj_kernels.runtime.openmp import OpenMP, linked_to

from . import internals


class _Borrowed:
    """Memory that XGBoost owns, as NumPy can see it. Holding the owner keeps it from being freed."""

    def __init__(self, owner: Any, address: int | None, shape: tuple[int, ...], kind: str) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "typestr": kind, "data": (address, True), "shape": shape}


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(internals.LIB, function)(*arguments):
        internals.check_call(status)


def _view(owner: Any, address: int | None, shape: tuple[int, ...], kind: str = "=f4") -> np.ndarray:
    return np.empty(shape, kind) if 0 in shape else np.asarray(_Borrowed(owner, address, shape, kind))


def view_of(dmatrix: xgboost.DMatrix, field: str) -> np.ndarray:
    """A flat, read-only view of the live storage of the labels, their bounds or the weights, empty if there is none.

    `set_label` rewrites that storage and `set_weight` moves it, and neither leaves a trace. So every call
    asks for the address again, which takes microseconds, and no view outlives its call.
    """
    length, address = ctypes.c_uint64(), ctypes.c_void_p()
    _call("XGDMatrixGetFloatInfo", dmatrix.handle, field.encode(), ctypes.byref(length), ctypes.byref(address))
    return _view(dmatrix, address.value, (length.value,))


def view_of_boundaries(dmatrix: xgboost.DMatrix) -> np.ndarray:
    """A view, as from `view_of`, of the first row of each query group, and then the number of rows."""
    length, address = ctypes.c_uint64(), ctypes.c_void_p()
    _call("XGDMatrixGetUIntInfo", dmatrix.handle, b"group_ptr", ctypes.byref(length), ctypes.byref(address))
    return _view(dmatrix, address.value, (length.value,), "=u4")


def places_of(dmatrix: xgboost.DMatrix, fields: tuple[bytes, ...]) -> Callable[[], list[int | None]]:
    """What tells where these fields lie, and their lengths. While that stays the same, views of them stay good."""
    length, address, get_field = ctypes.c_uint64(), ctypes.c_void_p(), internals.LIB.XGDMatrixGetFloatInfo
    to_length, to_address = ctypes.byref(length), ctypes.byref(address)

    def places() -> list[int | None]:
        found = [dmatrix.handle.value]
        for field in fields:
            if status := get_field(dmatrix.handle, field, to_length, to_address):
                internals.check_call(status)
            found += length.value, address.value
        return found

    return places


@lru_cache(8)
def _request(margin: bool, training: bool, first_round: int) -> bytes:
    trees = {"iteration_begin": first_round, "iteration_end": 0, "strict_shape": False}
    return json.dumps({"type": int(margin), "training": training, **trees}).encode()


class RoundCalls:
    """The calls that a booster makes in every round, with their arguments made once.

    Trees push Python out of the processor's caches, so between them a line takes several times its usual time.
    """

    def __init__(self, booster: xgboost.Booster) -> None:
        self._booster = booster
        self._shape = ctypes.POINTER(ctypes.c_uint64)()
        self._length, self._address = ctypes.c_uint64(), ctypes.c_void_p()
        self._results = tuple(map(ctypes.byref, (self._shape, self._length, self._address)))
        self._views: dict[tuple[Any, ...], np.ndarray] = {}
        self._boosted: Any = None, None, None
        self._interfaces: list[bytes] = []

    def prediction(self, dmatrix: xgboost.DMatrix, *, margin: bool, training: bool, first_round: int = 0) -> np.ndarray:
        """What `Booster.predict` would copy out. It is read-only, and valid until this booster predicts again.

        As long as XGBoost leaves it in the same place, it is the same array.
        """
        request = _request(margin, training, first_round)
        _call("XGBoosterPredictFromDMatrix", self._booster.handle, dmatrix.handle, request, *self._results)
        place = self._address.value, tuple(self._shape[: self._length.value])
        if place not in self._views:
            self._views[place] = _view(self._booster, *place)
        return self._views[place]

    def boost(self, dtrain: xgboost.DMatrix, iteration: int, grad: np.ndarray, hess: np.ndarray) -> None:
        """`Booster.boost`, which need not check the same features and buffers again. These are contiguous float32."""
        boosted = self._boosted
        if dtrain is boosted[0] and grad is boosted[1] and hess is boosted[2]:
            _call("XGBoosterTrainOneIter", self._booster.handle, dtrain.handle, iteration, *self._interfaces)
            return
        self._booster.boost(dtrain, iteration=iteration, grad=grad, hess=hess)
        self._interfaces = [json.dumps(array.__array_interface__).encode() for array in (grad, hess)]
        self._boosted = dtrain, grad, hess


def view_of_prediction(booster: xgboost.Booster, dmatrix: xgboost.DMatrix, *, margin: bool) -> np.ndarray:
    """`RoundCalls.prediction`, for one use."""
    return RoundCalls(booster).prediction(dmatrix, margin=margin, training=False)


@cache
def openmp() -> OpenMP | None:
    """The runtime that XGBoost is linked to. The wheel of 3.5 for macOS has none."""
    return linked_to(internals.LIB)
