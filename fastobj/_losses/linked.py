"""Losses of an amount that take `link=`. Under the log link they score eᵐ as they otherwise score the margin m."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from .._data.rows import Rows
from .._fitting import starts
from .._kinds.elementwise import Elementwise
from .._model.links import LOG
from .._model.objective import Kind, Objective
from .._model.ranges import NON_NEGATIVE
from .base import Loss


class UnderTheLog(Elementwise):
    def start(self, objective: Objective, rows: Rows) -> np.ndarray:
        """Under the log link a negative label can be scored, but not learnt."""
        hint = 'The log link predicts nothing below 0: leave link= out, or give link="identity"'
        starts.label_means(replace(objective, labels=NON_NEGATIVE, label_hint=hint), rows)
        return super().start(objective, rows)


class LossWithLink(Loss):
    link: Literal["log", "identity"] | None = None

    _rare: ClassVar[tuple[str, ...]] = ("link",)
    # Whether its errors are relative, so that with no `link` it trains under the log link where that is safe.
    _prefers_the_log: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("link", (None, "log", "identity"))

    def _objective(self, kind: Kind, **traits: Any) -> Objective:
        # An offset that adds to the prediction would come to multiply it.
        is_open = self._prefers_the_log and self.link is None and self._offset is None
        usual = {"link": LOG} if self.link == "log" else {"has_open_link": is_open}
        return super()._objective(kind, **usual | traits)
