"""Losses of whole groups, such as queries. No constant changes them, so they start at 0."""

from types import MethodType
from typing import Any

from fastobj_kernels.ordered import pairs, sums

from .._data.groups import QID, By, Grouping, checked_key
from .._kinds.group_sums import GroupSums
from .._kinds.ranked_pairs import RankedPairs
from .._model.links import IdentityLink
from .._model.objective import Kind, Objective
from .._model.outputs import OneOutput
from .._model.ranges import NON_NEGATIVE
from .._passes import ranking
from .base import Loss


class _OfGroups(Loss):
    by: By = QID

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(by=checked_key(self._name, self.by, optional=False))

    def _of_groups(self, kind: Kind, **traits: Any) -> Objective:
        grouping = Grouping(self.by, are_queries=True)
        return self._objective(kind, link=IdentityLink(OneOutput()), grouping=grouping, **traits)


class _KeywordAndMethod:
    """`metric` is a keyword of LambdaRank and a method of every loss. The keyword's value is kept as `_metric`."""

    def __get__(self, loss: Loss | None, owner: type) -> Any:
        return "ndcg" if loss is None else MethodType(Loss.metric, loss)  # `dataclass` asks the class for the default

    def __set__(self, loss: Loss, name: Any) -> None:
        vars(loss)["_metric"] = name


class LambdaRank(_OfGroups):
    """XGBoost's `rank:ndcg`, `rank:map` and `rank:pairwise`, with their default pairs and normalisation.

    Each of a query's top k rows is paired with every row below it that has another label. A pair has a logistic
    loss, times what swapping the two would do to the metric. `value` is 1 − NDCG@k, or 1 − MAP@k for `"map"`.

    Hessian: the built-in's. That is the pairs' logistic losses' in LightGBM, and twice as much in XGBoost.
    """

    metric: Any = _KeywordAndMethod()
    k: int | None = 32
    exp_gain: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("metric", pairs.METRICS)
        self._choice("exp_gain", (True, False))
        self._set(k=None if self.k is None else self._whole_number("k", self.k, least=1), exp_gain=bool(self.exp_gain))

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {"metric": vars(self)["_metric"]}

    def _describe(self) -> Objective:
        metric = self._fields()["metric"]
        labels, hint = {"map": ranking.RELEVANT_OR_NOT, "pairwise": ranking.GRADED}.get(
            metric, ranking.EXPONENTIAL if self.exp_gain else ranking.GRADED
        )
        if metric == "pairwise" and self.exp_gain:  # its pairs take any grade, but the NDCG in its value does not
            hint = ranking.EXPONENTIAL.hint
        return self._of_groups(RankedPairs(metric, self.k, self.exp_gain), labels=labels, label_hint=hint)


class GroupSoftmax(_OfGroups):
    """−Σ y ln p over a group, where p is the softmax of its margins: who wins, or which item is chosen.

    A label is 1 for the winner, or any count or share ≥ 0. `value` is the mean over the groups.

    Hessian: the exact diagonal, p(1 − p) Σ y.
    """

    def _describe(self) -> Objective:
        return self._of_groups(GroupSums(sums.softmax, "its value is a mean over groups"), labels=NON_NEGATIVE)


class GroupSquaredError(_OfGroups):
    """(r − r̄)²/2, where r̄ is the weighted mean residual of the row's group. Predicts differences within a group.

    Hessian: the exact diagonal, 1 − the row's share of its group's weight.
    """

    def _describe(self) -> Objective:
        return self._of_groups(GroupSums(sums.centred_squares))
