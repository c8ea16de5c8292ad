"""A loss whose link was left out, and which trains under the log link where that is safe.

To its metrics it stays the loss that the user holds, whose margins are its predictions.
"""

from typing import Any

from .._losses.base import Loss
from .._model.description import describe
from .._passes.reading import read_dataset
from ..metrics._margins import MarginMetric


def suits_the_log(loss: Loss, dataset: Any, has_margins: bool) -> bool:
    """Margins that the user has given are on the scale of the labels."""
    rows = read_dataset(describe(loss), dataset)
    return not rows.cluster.max([has_margins or bool(rows.labels.min(initial=0) < 0)])[0]


def twin_of(metric: Any, loss: Loss, under_log: Loss) -> MarginMetric | None:
    """The same metric of the new margins, which spares a pass for the link. None if it needs the predictions."""
    is_own = isinstance(metric, MarginMetric) and metric.loss == loss
    return metric.replace(loss=under_log) if is_own and not any(one.takes_margin for one in metric.metrics) else None
