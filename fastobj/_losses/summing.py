"""Which losses can be added up, and the description of their sum."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._data.groups import Grouping
from .._kinds.terms import Term, Terms
from .._model.links import Link, Task
from .._model.objective import Objective
from .._model.outputs import PER_TARGET
from .._model.ranges import Range


def _what_it_predicts(link: Link) -> str:
    links, levels = " and ".join(part.name for part in link.parts), link.outputs.levels
    return f"the {links} link" + (f" at the quantiles {levels}" if levels else "")


def _require_addable(first: Objective, other: Objective) -> None:
    if lack := other.kind.why_no_row_values:
        raise ValueError(f"{other.title} cannot be a term of a sum. It has no value for each row: {lack}")
    if other.link.task is Task.GRADES:
        raise ValueError(f"{other.title} cannot be a term of a sum, since no other loss knows its cuts")
    counts = {one.outputs.n_classes for one in (first, other)} - {None}
    reasons = {
        f"one has {_what_it_predicts(first.link)}, and the other {_what_it_predicts(other.link)}. The same margins "
        "would mean two things": _what_it_predicts(first.link) != _what_it_predicts(other.link),
        "one reads its labels as times that may be censored, and the other does not": first.bounds != other.bounds,
        "they are for different numbers of classes": len(counts) > 1,
        "they use one per-row column in two shapes": any(
            (name in first.class_columns) != (name in other.class_columns)
            for name in {*first.columns} & {*other.columns}
        ),
    }
    for reason in (reason for reason, holds in reasons.items() if holds):
        raise ValueError(f"{first.title} and {other.title} cannot be added: {reason}")


def _link_of(objectives: Sequence[Objective]) -> Link:
    """The link of the term that is most particular about its outputs. Two families of distributions leave none."""
    links = [objective.link for objective in objectives]
    families = {link.family.name for link in links if link.family}

    def particularity(link: Link) -> tuple[bool, ...]:
        return bool(link.family), bool(link.outputs.n_classes), link.outputs != PER_TARGET

    link = max(links, key=particularity)
    return replace(link, family=None) if len(families) > 1 else link


def _labels_of(ranges: Sequence[Range]) -> Range:
    """The labels that lie in all of the ranges."""
    low, open_low = max((one.low, one.open_low) for one in ranges)
    high, is_closed = min((one.high, not one.open_high) for one in ranges)
    return Range(
        low, high, open_low, not is_closed, any(one.whole for one in ranges), any(one.nonzero for one in ranges)
    )


def _shift_of(terms: Sequence[Term], has_names: bool) -> Any:
    """A sum is no quantile any more. But trees still make a spread too small, and one term's likelihood can tell."""
    shifts = (term.objective.shift for term in terms if has_names or len(terms) == 1)
    return next(filter(None, shifts), None)


def kind_and_traits(weights: Sequence[float], objectives: Sequence[Objective]) -> tuple[Terms, dict[str, Any]]:
    """A term with the weight 0 must fit the others, and is then left out."""
    for place, other in enumerate(objectives):
        for first in objectives[: place + 1]:
            _require_addable(first, other)
    terms = [Term(weight, one) for weight, one in zip(weights, objectives, strict=True) if weight]
    if not terms:  # such as 0 * b, on its way into a sum
        terms = [Term(0.0, objectives[0])]
    used, link = [term.objective for term in terms], _link_of(objectives)
    groupings = [one.grouping for one in used if one.grouping]
    keys, orders = (by for one in groupings for by in one.keys), (name for one in groupings for name in one.orders)
    return Terms(terms), {
        "link": link,
        "labels": _labels_of([one.labels for one in used]),
        "bounds": used[0].bounds,
        "is_risk": used[0].is_risk,
        "columns": tuple(dict.fromkeys(name for one in used for name in one.columns)),
        "class_columns": tuple(dict.fromkeys(name for one in used for name in one.class_columns)),
        "grouping": Grouping.of(keys, orders) if groupings else None,
        "shift": _shift_of(terms, bool(link.outputs.names)),
        "has_usual_score": all(one.has_usual_score for one in used),
        "has_poisson_step": any(one.has_poisson_step for one in used),
        # It sees the whole sum, since one term's curvature serves for all.
        "check_gradients": next(filter(None, (one.check_gradients for one in used)), None),
    }
