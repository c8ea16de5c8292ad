"""The parameters that a library's own objectives read. Beside a custom objective the library drops them in silence."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .._losses.base import Loss
from .._model.description import describe
from .._model.immutable import public_name


class ObjectiveParameter(NamedTuple):
    names: tuple[str, ...]
    # With this value it asks for nothing.
    default: Any
    # The losses that honour it, each with its own name for it.
    twins: Mapping[str, str] = {}
    # The built-in metrics that read it too.
    metrics: tuple[str, ...] = ()
    # Losses that stand in for an objective that reads it. Beside those it is never meant for the metric alone.
    binds: tuple[str, ...] = ()


def parsed(value: Any) -> Any:
    """A number, a tuple of several, or a word. Both libraries also take any of them as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value.lower().translate(str.maketrans("()", "[]")))
    if isinstance(value, str):
        return {"+": 1.0, "-": 0.0}.get(value, value)
    numbers = np.ravel(value).astype(float).tolist()
    return numbers[0] if len(numbers) == 1 else tuple(numbers)


def is_set(flag: Any, *, default: bool) -> bool:
    return default if flag is None else bool(parsed(flag))


def with_objective_parameters(
    loss: Loss, params: dict[str, Any], table: Iterable[ObjectiveParameter], metrics: Collection[str]
) -> Loss:
    """The loss with those parameters that it can honour. Any other is an error, unless one of `metrics` reads it."""
    for parameter in table:
        own_name = parameter.twins.get(public_name(loss))
        for_metric = any(metric.partition("@")[0].rstrip("-") in parameter.metrics for metric in metrics)
        for name in (name for name in parameter.names if params.get(name) is not None):
            value = parsed(params[name] if for_metric else params.pop(name))
            if own_name:
                loss = _given(loss, own_name, name, value)
            elif value != parameter.default and not (for_metric and public_name(loss) not in parameter.binds):
                twins = " or ".join(f"{twin}({key}=)" for twin, key in parameter.twins.items())
                advice = f"Remove it, or use {twins}" if twins else "Remove it"
                raise ValueError(
                    f"{loss} cannot honour {name}={value}, which only a built-in objective reads. {advice}"
                )
        if own_name and for_metric and describe(loss).parameters[own_name] is not None:
            params[parameter.names[0]] = np.asarray(describe(loss).parameters[own_name]).tolist()
    return loss


def _given(loss: Loss, own_name: str, name: str, value: Any) -> Loss:
    current, default = (describe(one).parameters[own_name] for one in (loss, type(loss)()))
    if parsed(current) not in (default, value):
        raise ValueError(f"{loss} disagrees with {name}={value} in the parameters. Give only one")
    is_count = isinstance(default, int) and isinstance(value, float) and value.is_integer()
    return loss.replace(**{own_name: int(value) if is_count else value})
