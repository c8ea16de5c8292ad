"""Several formulas of one cell as one, so that a single pass computes them all.

The joined formula takes the score, the label, and then the inputs of all its terms. Each term picks its own by place.
"""

from typing import Any

from ..deferred import intrinsic, once, types
from ..scalar import Formula, inlined, multiply_add

# A formula, and the places of its inputs among those after the label.
PlacedTerm = tuple[Formula, tuple[int, ...]]


def _picker(places: tuple[int, ...]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, [builder.extract_value(values[0], i) for i in places])

    return intrinsic(lambda typing, inputs: (types.Tuple([inputs[place] for place in places])(inputs), emit))


@inlined
def _nothing(margin: float, y: float, *inputs: float) -> Any:
    return ()


@once
def side_by_side(terms: tuple[PlacedTerm, ...], *, of_hessians: bool = False) -> Formula:
    """A formula that gives each term's value or, of terms that give a gradient and a Hessian, that Hessian."""
    if not terms:
        return _nothing
    earlier, (formula, places) = side_by_side(terms[:-1], of_hessians=of_hessians), terms[-1]
    pick = _picker(places)

    def values(margin: float, y: float, *inputs: float) -> Any:
        return earlier(margin, y, *inputs) + (formula(margin, y, *pick(inputs)),)

    def hessians(margin: float, y: float, *inputs: float) -> Any:
        return earlier(margin, y, *inputs) + (formula(margin, y, *pick(inputs))[1],)

    return inlined(hessians if of_hessians else values)


@once
def weighted_sum(terms: tuple[PlacedTerm, ...]) -> Formula:
    """The gradient and the Hessian of the terms' sum. The first inputs are their weights."""
    (formula, places), place = terms[-1], len(terms) - 1
    pick, earlier = _picker(places), weighted_sum(terms[:-1]) if place else None

    def first(margin: float, y: float, *inputs: float) -> Any:
        grad, hess = formula(margin, y, *pick(inputs))
        return inputs[0] * grad, inputs[0] * hess

    def added(margin: float, y: float, *inputs: float) -> Any:
        grad, hess = formula(margin, y, *pick(inputs))
        grad_so_far, hess_so_far = earlier(margin, y, *inputs)  # type: ignore[misc]
        return multiply_add(inputs[place], grad, grad_so_far), multiply_add(inputs[place], hess, hess_so_far)

    return inlined(added if place else first)
