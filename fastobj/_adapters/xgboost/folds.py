"""The folds of XGBoost's cross-validation: each gets its rows' attached data and groups."""

from typing import Any

import numpy as np
import xgboost

from ..folds import attach_rows
from .c_api import view_of, view_of_boundaries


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
        part = self._dmatrix.slice(rows, allow_groups=True)
        if self._groups is not None:
            firsts = np.flatnonzero(np.diff(self._groups[rows], prepend=-1))
            part.set_group(np.diff(firsts, append=len(rows)))
            weights = view_of(self._dmatrix, "weight")
            if len(weights) == len(view_of_boundaries(self._dmatrix)) - 1:
                part.set_weight(weights[self._groups[rows[firsts]]])
        return attach_rows(part, self._dmatrix, rows)
