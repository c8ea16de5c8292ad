"""What a model says of the rows that its training held back."""

from typing import Any

import numpy as np

from .._fitting.unseen import UnseenRows
from . import notes


def report_of(unseen: UnseenRows, n_rounds: int, shift: np.ndarray) -> dict[str, Any] | None:
    found = unseen.report()
    return found and found | {"rounds": n_rounds, "shift": shift.tolist()}


def held_back(model: Any) -> dict[str, Any] | None:
    """What the training of a booster or an estimator held back to fit its shift, or None if it used every row.

    The keys are `rows`, held back `of` so many; the `seed` that chose them; the `rounds` that the model kept; and the
    `shift` of each output. A saved model keeps them.
    """
    return notes.read(model, notes.HELD_BACK, "held_back")
