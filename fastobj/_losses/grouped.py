"""Losses of whole groups, such as queries. No constant changes them, so they start at 0."""

from collections.abc import Callable
from functools import partial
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
from ..metrics._base import Metric
from .base import Loss


class _OfGroups(Loss):
    by: By = QID

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(by=checked_key(self._name, self.by, optional=False))

    def _of_groups(self, kind: Kind, **traits: Any) -> Objective:
        grouping = Grouping(self.by, are_queries=True)
        return self._objective(kind, link=IdentityLink(OneOutput()), grouping=grouping, **traits)


class _NameAndMethod(str):
    """The manual promises both `loss.metric == "map"` and `loss.metric(NDCG())`, and nothing plainer can be both."""

    method: Callable[..., Metric]

    def __call__(self, *metrics: Metric) -> Metric:
        return self.method(*metrics)


class _ParameterAndMethod:
    """`metric` is a parameter of LambdaRank and a method of every loss. It reads as one and calls as the other."""

    def __get__(self, loss: Loss | None, owner: type) -> str:
        if loss is None:  # `dataclass` asks this for the default
            return "ndcg"
        name = _NameAndMethod(vars(loss)["metric"])
        name.method = partial(Loss.metric, loss)
        return name

    def __set__(self, loss: Loss, name: Any) -> None:
        if not isinstance(name, str) or name not in pairs.METRICS:
            raise ValueError(f"LambdaRank: metric must be one of {list(pairs.METRICS)}, got {name!r}")
        vars(loss)["metric"] = str(name)


class LambdaRank(_OfGroups):
    """XGBoost's `rank:ndcg`, `rank:map` and `rank:pairwise`, with their default pairs and normalisation.

    Each of a query's top k rows is paired with every row below it that has another label. A pair has a logistic
    loss, times what swapping the two would do to the metric. `value` is 1 − NDCG@k, or 1 − MAP@k for `"map"`.

    Hessian: the built-in's, twice that of the pairs' logistic losses.
    """

    metric: Any = _ParameterAndMethod()
    k: int | None = 32
    exp_gain: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("exp_gain", (True, False))
        self._set(k=None if self.k is None else self._whole_number("k", self.k, least=1), exp_gain=bool(self.exp_gain))

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {"metric": str(self.metric)}

    def _describe(self) -> Objective:
        metric = str(self.metric)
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
