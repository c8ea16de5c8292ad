"""A loss whose link was left out, and which trains under the log link where that is safe.

To its metrics it stays the loss that the user holds, whose margins are its predictions.
"""

from collections.abc import Sequence
from typing import Any

from .._losses.base import Loss
from .._model.description import describe
from .._passes.reading import read_dataset
from ..metrics._margins import MarginMetric
from .evaluation import LoggedMetric
from .model import ModelFacts


def settled(
    loss: Loss, metrics: Sequence[LoggedMetric], dataset: Any, facts: ModelFacts
) -> tuple[Loss, Sequence[LoggedMetric]]:
    """The loss and its metrics, under the log link if the loss's own is open and that suits."""
    if not describe(loss).has_open_link or (facts.required_link or _best_link(loss, dataset, facts)) != "log":
        return loss, metrics
    under_log = loss._with_link("log")

    def for_log(logged: LoggedMetric) -> LoggedMetric:
        metric = logged.metric
        is_own = isinstance(metric, MarginMetric) and metric.loss == loss
        if facts.predicts_twice and is_own and not any(one.takes_margin for one in metric.metrics):
            return logged._replace(metric=metric.replace(loss=under_log), gets_margins=True)
        return logged._replace(gets_margins=False)

    return under_log, [*map(for_log, metrics)]


def _best_link(loss: Loss, dataset: Any, facts: ModelFacts) -> str:
    """Margins that the user has given are on the scale of the labels."""
    rows = read_dataset(describe(loss), dataset)
    is_unsafe = facts.given_margins is not None or bool(rows.labels.min(initial=0) < 0)
    return "identity" if rows.cluster.any(is_unsafe) else "log"
