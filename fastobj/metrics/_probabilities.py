"""Metrics of probabilities."""

from typing import Any

from fastobj_kernels.formulas import scores, squared
from fastobj_kernels.loops import classes as class_loops

from .._data.arrays import width
from .._data.rows import Rows
from .._model.description import describe
from .._model.links import Link, Task
from .._model.outputs import ClassChances
from .._model.ranges import CLASS, PROBABILITY, classes
from .._passes.sweep import Sweep
from ._base import Metric
from ._description import MetricDescription
from ._regression import Doubled


class LogLoss(Metric):
    """The mean of −y·ln p − (1−y)·ln(1−p). As in scikit-learn, p and 1−p count as at least 2.2·10⁻¹⁶."""

    _formula = scores.log_loss
    _labels = PROBABILITY
    _predictions = PROBABILITY


class Brier(Doubled):
    """The mean of (p − y)², for probabilities of one class."""

    _formula = squared.squared_loss
    _labels = PROBABILITY
    _predictions = PROBABILITY


class MultiLogLoss(Metric):
    """The mean of −ln p of the true class, from (n, K) probabilities. p counts as at least 2.2·10⁻¹⁶."""

    _labels = CLASS
    _predictions = PROBABILITY

    def _describe(self) -> MetricDescription:
        return self._description_with(outputs=ClassChances(), needs_classes=True)

    def _fuses(self, link: Link) -> bool:
        return link.task is Task.MULTICLASS

    def _evaluate(self, rows: Rows, link: Link) -> Any:
        n_classes = width(rows.scores)
        if link.is_identity:
            sweep = Sweep(describe(self), rows, classes(n_classes), PROBABILITY)
            return self._finish(*sweep.totals(class_loops.log_loss_loop()))
        sweep, loop = Sweep(describe(self), rows, classes(n_classes)), class_loops.value_loop(scores.floored_surprise)
        return self._finish(*sweep.totals(loop, class_loops.parameters([1] * n_classes)))
