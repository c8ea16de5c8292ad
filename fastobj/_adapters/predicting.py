"""What an estimator makes of its model's margins, where the library alone cannot: offsets, grades and decisions."""

from typing import Any

import numpy as np

from .._data.arrays import as_floats, on_the_host, width
from .._losses.base import Loss
from .._model.description import describe
from .._passes.reading import with_given_offset
from .._passes.threads import run_on
from ..metrics._base import Metric
from . import settings
from .warning import warn


def needs_margins(loss: Loss | None, row_data: Any) -> bool:
    """Whether predictions have to be made here."""
    if row_data is not None and loss is None:
        raise ValueError("row_data is for the offset of a fastobj loss, and this model was fitted with none")
    return row_data is not None or settings.is_of_grades(loss)


def with_offset(loss: Any, margins: Any, row_data: Any) -> np.ndarray:
    return with_given_offset(describe(loss), as_floats(on_the_host(margins), "the margins"), row_data)


def amounts(loss: Any, margins: np.ndarray) -> np.ndarray:
    """What a regressor predicts."""
    return describe(loss).link.point(margins, run_on(loss.n_threads))


def chances(loss: Any, margins: np.ndarray) -> np.ndarray:
    """What a classifier's `predict_proba` gives."""
    found = loss.predict(margins)
    return np.column_stack([1 - found, found]) if width(found) == 1 else found


def classes(probabilities: np.ndarray, decision: Any, *, are_labels: bool = False) -> np.ndarray:
    """From the columns of `predict_proba`, which are the classes of one label or else a label each."""
    if decision is not None:
        return decision.decide(probabilities)
    return (probabilities > 0.5).astype(np.int64) if are_labels else probabilities.argmax(axis=1)


def warn_if_undecided(metrics: Any, decision: Any) -> None:
    """After a classifier's fit."""
    searching = [one for one in settings.as_list(metrics) if isinstance(one, Metric) and describe(one).fits_decision]
    if searching and decision is None:
        lack = f"{searching[-1]} had no evaluation set with several classes to search"
        warn(f"{lack}, so predict gives the likeliest class. Give fit one")
