"""Before the first round: the limit on labels, and the start value beside margins of the user's own."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from .._data.arrays import as_columns
from .._losses.base import Loss
from .._model.description import describe
from .._model.objective import Objective
from .._passes.reading import read_dataset

# The kernels' exponentials saturate here.
LARGEST_LABEL = 1e30


class GivenMargins(NamedTuple):
    """A dataset's `base_margin` or `init_score`, with the library's name for it and the order of its cells."""

    values: np.ndarray
    name: str
    order: Literal["C", "F"]


def start_beside(loss: Loss, learning_rate: float | None, dataset: Any, given: GivenMargins) -> np.ndarray:
    """The best constant on top of the margins, without which a model's totals stay off for many rounds."""
    own, (margins, name, order) = describe(loss), given
    rows = read_dataset(own, dataset)
    n_outputs = own.outputs.count(own.title, rows)
    if own.given_start:  # which is one for a model that has no other margins
        return np.zeros(n_outputs)
    with rows.cluster.failing_together(own.title):
        if np.size(margins) != len(rows.labels) * n_outputs:
            raise ValueError(
                f"{name} has {np.size(margins)} values, for {len(rows.labels)} rows of {n_outputs} output(s)"
            )
    offset = rows.with_offset(as_columns(np.reshape(margins, (-1, n_outputs), order=order), f"{loss}: {name}"))
    shifted = describe(loss if own.offset else loss.with_offset(name)).in_training(learning_rate)
    return shifted.start(replace(rows, offset=offset, defers_offset=False))


def require_labels_within(objective: Objective, dataset: Any, on_the_identity: float) -> None:
    """A library may have a lower limit where the trees add up to the label itself."""
    link = objective.link.parts[0]
    limit, rows = on_the_identity if link.name == "identity" else LARGEST_LABEL, read_dataset(objective, dataset)
    labels = rows.labels
    with rows.cluster.failing_together(objective.title):
        # What is not finite is left to the loss, which has more to say of it.
        if limit < max(float(labels.max(initial=0)), -float(labels.min(initial=0))) / (1 + 1e-7) < np.inf:
            place = np.unravel_index(np.abs(labels).argmax(), labels.shape)
            raise ValueError(
                f"the label {labels[place]!s} in row {place[0]} is past the limit of {limit:g}, beyond which training "
                "overflows. Rescale the labels, or remove the row if that stands for a missing value"
            )
