"""A booster as a `Training` sees it. Its scores lack the start value and the link until the model is finished."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ..._model.description import Description
from ..._model.links import IDENTITY, Link
from ..._passes.threads import run_on
from ..._training.constant_model import SplitLimits
from . import dart, model_text
from .buffers import Margins
from .datasets import storage_of


class LightGBMModel:
    dtype: type = np.float64
    order: Literal["C", "F"] = "F"

    def __init__(self, *, drops_trees: bool) -> None:
        self.booster: Any = None
        # None beside any other objective than a loss of ours, where metrics get the scores as they are.
        self.start: np.ndarray | None = None
        self.link: Link = IDENTITY
        # The dataset that LightGBM is evaluating, with its scores.
        self.shown: tuple[Any, Any] = None, None
        # LightGBM lets go of the training set before the model is finished. These are its last scores.
        self.last_scores: Any = None
        self._drops_trees = drops_trees
        self._margins: dict[Any, Margins] = {}

    def margins_from(self, scores: np.ndarray, dataset: Any) -> np.ndarray:
        """LightGBM's scores plus the start, in an array that is reused for each dataset."""
        if self.start is None:
            return scores
        margins = self._margins.get(dataset)
        if margins is None or not margins.are_of(scores):
            margins = self._margins[dataset] = Margins(scores, self.start)
        return margins.now()

    def raw_scores(self, dataset: Any) -> np.ndarray:
        """A booster shows them only to a metric."""
        if dataset is self.shown[0]:
            return self.shown[1]
        is_among_dropped, found = self._drops_trees and dataset is self.booster.train_set, list[np.ndarray]()

        def look(scores: np.ndarray, _: Any) -> list[Any]:
            found.append(scores)
            return []

        self.booster.eval(dart.copy_of_training_set(self.booster) if is_among_dropped else dataset, "unseen", look)
        return found[0]

    def scores(self, dataset: Any, *, as_margins: bool) -> np.ndarray:
        margins = self.margins_from(self.raw_scores(dataset), dataset)
        return margins if as_margins or self.link.is_identity else self.link.apply(margins, run_on(None))

    def final_margins(self, dataset: Any, n_rounds: int | None = None) -> np.ndarray | None:
        return self.margins_from(self.last_scores, dataset) if n_rounds is None else None

    def n_rounds(self) -> int:
        return self.booster.current_iteration()

    def has_a_split(self) -> bool:
        return bool(self.booster.feature_importance(iteration=-1).any())

    def set_constraints(self, signs: list[int]) -> None:
        self.booster.reset_parameter({"monotone_constraints": signs})

    def n_rows_and_weights(self, dataset: Any) -> tuple[int, Any]:
        return dataset.num_data(), dataset.get_weight()

    def split_limits(self) -> SplitLimits:
        return model_text.split_limits(self.booster.model_to_string(num_iteration=1))

    def restraints(self) -> list[str]:
        return model_text.restraints(self.booster.model_to_string(num_iteration=1))

    def storage_of(self, dataset: Any, reader: Description) -> Callable[[], Any]:
        return storage_of(dataset)
