"""How many scores a row has, and how they relate to its labels."""

import sys
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._data.arrays import width
from .._data.cluster import ALONE
from .._data.rows import Rows
from .ranges import classes

# XGBoost grows a tree for every class in every round, so a label beyond this is an ID or an amount.
MAX_CLASSES = 100_000
_OF_CLASSES = '. The probabilities of classes need one of their metrics, or custom_metric(link="softmax")'
_SET_UP = "Train with loss.params(dtrain), or fastobj.train"


@dataclass(frozen=True)
class Outputs:
    """One score for each of a row's labels. Subclasses have other rules."""

    # Whether an offset of one column goes to the first score alone.
    offsets_first: ClassVar[bool] = False
    # Whether several scores for one label are taken for those of classes.
    may_be_classes: ClassVar[bool] = False

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the outputs, if they are parameters of one label."""
        return ()

    @property
    def levels(self) -> tuple[float, ...]:
        """The levels of the outputs, if they are quantiles of one label."""
        return ()

    @property
    def n_classes(self) -> int | None:
        """If the outputs are classes, and the loss has been told how many."""
        return None

    @property
    def n_for_one_label(self) -> int | None:
        """The number of names or levels, if there are any. No library can tell it from the labels."""
        return len(self.names or self.levels) or None

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        """Raise if a row may not have these numbers of labels and scores."""
        if n_labels != n_scores:
            hint = _OF_CLASSES if noun == "prediction" and n_labels == 1 else ""
            raise ValueError(f"shapes disagree: a row has {n_labels} label(s) but {n_scores} {noun}(s){hint}")

    def count(self, title: str, rows: Rows) -> int:
        """The margins that a model of these labels needs for each row."""
        return width(rows.labels)

    def count_classes(self, title: str, rows: Rows) -> int:
        """If the labels are class numbers, the number of classes."""
        return self.count(title, rows)

    def check_offset(self, title: str, n_offsets: int, n_labels: int) -> None:
        """Raise if a row may not have this number of offsets."""
        if n_offsets not in (1, n_labels):
            raise ValueError(f"{title}: shapes disagree: a row has {n_labels} label(s) but {n_offsets} offsets")


PER_TARGET = Outputs()


class AnyOutputs(Outputs):
    """The outputs of a user's function, which knows for itself what it takes."""

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        pass


def _for_one_label(outputs: Outputs, title: str, rows: Rows, count: int) -> int:
    """The `count` of a rule that fixes it, once the labels are known to fit."""
    with ALONE.failing_together(title):
        outputs.check(width(rows.labels), count, "margin")
    return count


class OneOutput(Outputs):
    """One label, and one score."""

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if (n_labels, n_scores) != (1, 1):
            raise ValueError(f"shapes disagree: a row needs 1 label and 1 {noun}, but has {n_labels} and {n_scores}")

    def count(self, title: str, rows: Rows) -> int:
        return _for_one_label(self, title, rows, 1)


class OneTarget(OneOutput):
    """The output of a formula across rows that was not written for several targets."""

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if n_labels > 1:
            raise ValueError(
                f"a row has {n_labels} labels. A formula across rows takes several only with multi_target=True"
            )
        super().check(n_labels, n_scores, noun)


class PerTargetOrClass(Outputs):
    """One score for each label, or one class number and a score for each class."""

    may_be_classes = True

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if n_labels != 1:
            super().check(n_labels, n_scores, noun)


@dataclass(frozen=True)
class PerLevel(Outputs):
    """One label, and a score for each of several quantiles."""

    levels: tuple[float, ...] = ()

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if (n_labels, n_scores) != (1, len(self.levels)):
            raise ValueError(
                f"shapes disagree: a row needs 1 label and {len(self.levels)} {noun}s, one for each "
                f"alpha, but has {n_labels} and {n_scores}. {_SET_UP}"
            )

    def count(self, title: str, rows: Rows) -> int:
        return _for_one_label(self, title, rows, len(self.levels))


@dataclass(frozen=True)
class PerName(Outputs):
    """One label, and a margin for each of several parameters."""

    names: tuple[str, ...] = ()

    offsets_first = True

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if (n_labels, n_scores) != (1, len(self.names)):
            raise ValueError(
                f"shapes disagree: a row needs 1 label and {len(self.names)} {noun}s ({', '.join(self.names)}), "
                f"but has {n_labels} and {n_scores}. {_SET_UP}"
            )

    def count(self, title: str, rows: Rows) -> int:
        return _for_one_label(self, title, rows, len(self.names))


@dataclass(frozen=True)
class PerClass(Outputs):
    """One class number, and a margin for each class."""

    n_classes: int | None = None
    # A number that other parameters imply. It spares a look at the labels, and they check it themselves.
    implied: int | None = None
    most: int = MAX_CLASSES

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if n_labels != 1 or n_scores < 2 or n_scores != (self.n_classes or n_scores):
            raise ValueError(
                f"shapes disagree: a row needs 1 label and {self.n_classes or 'several'} {noun}s, one for each class, "
                f"but has {n_labels} and {n_scores}. {_SET_UP}"
            )
        if n_scores > self.most:
            raise ValueError(f"there are {n_scores:,} classes, and the limit is {self.most:,}")

    def count(self, title: str, rows: Rows) -> int:
        if width(rows.labels) != 1:
            raise ValueError(
                f"{title}: shapes disagree: labels must be class numbers, got the shape {rows.labels.shape}"
            )
        return self.implied or self.n_classes or max(label_span(title, rows, self.most)[1] + 1, 2)

    def check_offset(self, title: str, n_offsets: int, n_labels: int) -> None:
        if n_offsets == 1:
            raise ValueError(f"{title}: the offset needs a column for each class. One that they share changes nothing")


@dataclass(frozen=True)
class ClassChances(PerClass):
    """What a metric of classes takes: one class number, and a probability for each class."""

    most: int = sys.maxsize

    may_be_classes = True

    def check(self, n_labels: int, n_scores: int, noun: str) -> None:
        if n_labels != 1 or n_scores < 2 or n_scores != (self.n_classes or n_scores):
            raise ValueError(
                f"shapes disagree: a row needs 1 label and a probability for each class, but has {n_labels} and "
                f"{n_scores}. "
                + (
                    f"It is written for {self.n_classes} classes"
                    if self.n_classes
                    else "For one probability a row, use LogLoss"
                )
            )
        super().check(n_labels, n_scores, noun)


def label_span(title: str, rows: Rows, most_classes: int) -> tuple[int, int]:
    """The lowest and highest label over all workers, refusing any that cannot be a class number."""
    labels, allowed = rows.labels, classes(most_classes)
    lowest, highest = labels.min(initial=most_classes - 1), labels.max(initial=0)
    with rows.cluster.failing_together(title):
        if not allowed.holds([lowest, highest]).all():
            row = int(np.argmin(allowed.holds(labels)))
            raise ValueError(f"the label {labels[row]!s} in row {row} must be {allowed}")
    negated_lowest, highest = rows.cluster.max([-lowest, highest])
    return int(min(-negated_lowest, highest)), int(highest)
