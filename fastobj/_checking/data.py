"""The data that an objective is examined on, whichever library's it is. The user's own is never changed."""

import copy
import importlib
from typing import Any, NamedTuple

import numpy as np
import xgboost

from .. import _libraries
from .._adapters.attaching import attach
from .._data.arrays import shape_of
from .._data.columns import attached_to, exactly_attached_to


class Defaults(NamedTuple):
    """How a library trains a custom objective when it is given no parameters."""

    library: str
    start: float
    eta: float
    reg_lambda: float
    least_hessian: float
    least_hessian_name: str


XGBOOST = Defaults("XGBoost", 0.5, 0.3, 1.0, 1.0, "min_child_weight")
LIGHTGBM = Defaults("LightGBM", 0.0, 0.1, 0.0, 1e-3, "min_sum_hessian_in_leaf")


def _or_none(values: Any) -> np.ndarray | None:
    return None if values is None or np.size(values) == 0 else np.asarray(values)


def _constructed(dataset: Any) -> Any:
    """Constructing a Dataset fixes its parameters and frees its data, so that is done to a copy."""
    try:
        dataset.num_data()
    except importlib.import_module("lightgbm").basic.LightGBMError:
        own = copy.copy(dataset)
        own.params = {"verbose": -1} | (dataset.params or {})
        return attach(own, **exactly_attached_to(dataset)).construct()
    return dataset


def _bounds_of(dataset: Any) -> dict[str, np.ndarray]:
    names = ("label_lower_bound", "label_upper_bound") if isinstance(dataset, xgboost.DMatrix) else ()
    return {name: values for name in names if (values := dataset.get_float_info(name)).size}


class CheckData:
    def __init__(self, dataset: Any) -> None:
        if _libraries.rows_of(dataset) is None:
            raise TypeError(
                f"check: dtrain must be an xgboost.DMatrix or a lightgbm.Dataset, got {type(dataset).__name__}"
            )
        self._given = dataset
        if isinstance(dataset, xgboost.DMatrix):
            self.dataset, self.defaults, n_rows = dataset, XGBOOST, dataset.num_row()
            groups, initial = np.diff(dataset.get_uint_info("group_ptr")), dataset.get_base_margin()
        else:
            labelled = dataset.label is not None or not hasattr(dataset.data, "shape")
            self.dataset, self.defaults = _constructed(dataset), LIGHTGBM
            n_rows, groups, initial = self.dataset.num_data(), self.dataset.get_group(), self.dataset.get_init_score()
        labels, self._bounds = _or_none(self.dataset.get_label()), _bounds_of(dataset)
        labels = self._bounds.get("label_lower_bound") if labels is None else labels
        if labels is None or (self.defaults is LIGHTGBM and not labelled):
            raise ValueError(f"check: the {type(dataset).__name__} has no labels")
        self.labels = labels.reshape(shape_of(n_rows, labels.size // n_rows)).astype(np.float64)
        self.groups, self.initial_margins = _or_none(groups), _or_none(initial)
        # In XGBoost, data with groups has a weight for each group.
        self.weights = _or_none(self.dataset.get_weight())
        self.columns = attached_to(dataset)

    def twin(self, weights: Any, library: Defaults) -> Any:
        """A dataset with the same labels, groups and per-row data, and these weights."""
        features = np.zeros((len(self.labels), 1), np.float32)
        columns = exactly_attached_to(self._given)
        if library is XGBOOST:
            dmatrix = xgboost.DMatrix(features, self.labels, weight=weights, group=self.groups)
            dmatrix.set_info(**self._bounds)  # type: ignore[arg-type]
            return attach(dmatrix, **columns)
        lightgbm = importlib.import_module("lightgbm")
        dataset = lightgbm.Dataset(features, self.labels, weight=weights, group=self.groups, params={"verbose": -1})
        return attach(dataset.construct(), **columns)

    def features(self, rows: np.ndarray) -> Any:
        """The features of some rows as a sparse matrix, or None if the dataset does not give them."""
        given = self._given
        try:
            if isinstance(given, xgboost.QuantileDMatrix):
                return given.get_data()[rows]
            if isinstance(given, xgboost.DMatrix):
                return given.slice(rows, allow_groups=True).get_data()
            return xgboost.DMatrix(getattr(given.data, "iloc", given.data)[rows], enable_categorical=True).get_data()
        except (TypeError, ValueError):  # they are in a file, or have been freed
            return None
