"""The folds of XGBoost's cross-validation: each gets its rows' attached data and groups, and its own steering."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import xgboost

from ..._model.description import describe
from .. import folds, settings
from .c_api import view_of, view_of_boundaries
from .steering import XGBoostSteering

_Steering = TypeVar("_Steering", bound=XGBoostSteering)


def _own_groups(dmatrix: xgboost.DMatrix) -> np.ndarray | None:
    """Each row's query group."""
    sizes = np.diff(view_of_boundaries(dmatrix))
    return np.repeat(np.arange(len(sizes)), sizes) if len(sizes) else None


class Slicer:
    """Stands in for the matrix in `xgboost.cv`, to learn which rows it gives to each fold."""

    def __init__(self, dmatrix: xgboost.DMatrix) -> None:
        self._dmatrix, self._groups = dmatrix, _own_groups(dmatrix)
        self.slices: list[np.ndarray] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dmatrix, name)

    def slice(self, rows: Any) -> xgboost.DMatrix:
        rows = np.asarray(rows)
        self.slices.append(rows)
        try:
            part = self._dmatrix.slice(rows, allow_groups=True)
        except xgboost.core.XGBoostError as error:
            if "is not supported for" not in str(error):
                raise
            raise ValueError(
                "cv needs a DMatrix in memory: XGBoost cannot slice a QuantileDMatrix or external memory into folds"
            ) from None
        if self._groups is not None:
            firsts = np.flatnonzero(np.diff(self._groups[rows], prepend=-1))
            part.set_group(np.diff(firsts, append=len(rows)))
            weights = view_of(self._dmatrix, "weight")
            if len(weights) == len(view_of_boundaries(self._dmatrix)) - 1:
                part.set_weight(weights[self._groups[rows[firsts]]])
        return folds.attach_rows(part, self._dmatrix, rows)


class CrossValidation(Generic[_Steering]):
    """One cross-validation. `steer` makes a steering from parameters: one for the whole, and one for each fold."""

    def __init__(
        self,
        steer: Callable[[dict[str, Any]], _Steering],
        params: dict[str, Any],
        whole: xgboost.DMatrix,
        fpreproc: Any,
    ) -> None:
        self._steer, self._whole, self._fpreproc = steer, whole, fpreproc
        self.params, self.steering = dict(params), steer(params)
        self.slicer: Any = Slicer(whole)
        loss = self.steering.loss
        if loss and describe(loss).link.task.counts_classes:  # a fold may lack the last class
            self.params["num_class"] = settings.n_classes_in(loss, whole.get_label().reshape(whole.num_row(), -1))

    def options(self, nfold: int, given: dict[str, Any]) -> dict[str, Any]:
        """The options of `xgboost.cv`, changed so that no fold splits a query."""
        whole, named = self._whole, self.steering.reads.groups(only_queries=True)
        if (queries := folds.queries_of(whole, whole.num_row(), view_of_boundaries(whole), named)) is None:
            return given
        return given | {"folds": folds.of_whole_queries(whole.get_label(), queries, nfold, given), "stratified": False}

    def prepare(self, training: xgboost.DMatrix, test: xgboost.DMatrix, _: Any) -> tuple[Any, Any, dict[str, Any]]:
        """XGBoost's `fpreproc`. The user's may give each fold its own parameters, such as `scale_pos_weight`."""
        own = dict(self.params)
        if self._fpreproc:
            training, test, own = self._fpreproc(training, test, own)
        fold = self._steer(own)
        self.steering.folds.append(fold)
        return training, test, {name: value for name, value in fold.params.items() if name != "eval_metric"}
