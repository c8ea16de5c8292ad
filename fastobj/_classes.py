"""How many classes some labels hold."""

import numpy as np

from ._ranges import classes
from ._rows import Rows

# XGBoost grows a tree for every class in every round, so a label beyond this is an ID or an amount.
MAX_CLASSES = 100_000


def label_span(owner: object, rows: Rows, most_classes: int) -> tuple[int, int]:
    """The lowest and highest label over all workers, refusing any that cannot be a class number."""
    labels, allowed = rows.labels, classes(most_classes)
    lowest, highest = labels.min(initial=most_classes - 1), labels.max(initial=0)
    with rows.cluster.failing_together(owner):
        if not allowed.holds([lowest, highest]).all():
            row = int(np.argmin(allowed.holds(labels)))
            raise ValueError(f"the label {labels[row]!s} in row {row} must be {allowed}")
    negated_lowest, highest = rows.cluster.max([-lowest, highest])
    return int(min(-negated_lowest, highest)), int(highest)
