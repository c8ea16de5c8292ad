"""The folds of LightGBM's cross-validation: each has its rows' attached data, and a training of its own."""

from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np

from ..._data.columns import exactly_attached_to
from ..._data.groups import By
from ..._model.objective import Pair
from .. import folds
from ..warning import warn
from .datasets import boundaries_of
from .internals import boosters_in, is_cv
from .steering import LightGBMSteering


class WholeQueries:
    """A splitter for `folds=`. A Dataset knows its rows only once LightGBM has built it, just before it calls this."""

    def __init__(self, dataset: lightgbm.Dataset, names: list[By], nfold: int, options: dict[str, Any]) -> None:
        self._dataset, self._names, self._nfold, self._options = dataset, names, nfold, options

    def split(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Any:
        queries = folds.queries_of(self._dataset, len(X), boundaries_of(self._dataset), self._names)
        assert queries is not None
        return folds.of_whole_queries(y, queries, self._nfold, self._options)


def with_its_columns(part: lightgbm.Dataset, whole: lightgbm.Dataset) -> lightgbm.Dataset:
    for name, column in exactly_attached_to(whole).items():
        if len(column) != whole.num_data():
            raise ValueError(f"cv: the column {name!r} has {len(column)} rows, but the Dataset has {whole.num_data()}")
    if (positions := whole.get_position()) is not None:  # which a subset loses
        part.position = np.asarray(positions)[part.used_indices]
    return folds.attach_rows(part, whole, np.asarray(part.used_indices))


def finish_folds(steering: LightGBMSteering, model: Any, *, are_wanted: bool) -> None:
    verdicts = []
    for fold, booster in zip(steering.folds, boosters_in(model), strict=True):
        valid_sets = booster.valid_sets
        verdicts.append(fold.finish(booster, ends_at_best=not is_cv(model), is_wanted=are_wanted))
        booster.valid_sets = valid_sets  # whose `used_indices` say which rows the fold has not seen
    if verdict := next(filter(None, verdicts), None):
        warn(verdict)


class ByFold:
    """LightGBM calls one objective and one metric for all folds. These hand each call to its dataset's fold."""

    def __init__(self) -> None:
        self._steerings: dict[lightgbm.Dataset, LightGBMSteering] = {}

    def add(self, steering: LightGBMSteering, *datasets: lightgbm.Dataset) -> None:
        self._steerings |= dict.fromkeys(datasets, steering)

    def objective(self) -> Callable[[np.ndarray, lightgbm.Dataset], Pair]:
        """A function, and so not copied when LightGBM copies its parameters."""
        return lambda scores, dataset: self._steerings[dataset].params["objective"](scores, dataset)

    def evaluate(self, scores: np.ndarray, dataset: lightgbm.Dataset) -> list[Any]:
        return self._steerings[dataset].evaluate(scores, dataset)
