"""`from_dict`: a loss or a metric from its JSON form. Names are looked up in the catalogue, and never imported."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from . import _losses, distributions, metrics
from ._losses.base import Loss, LossSum
from ._model.description import describe
from ._model.plain_data import Entries, plain_copy, quoted
from ._model.public_paths import public
from .metrics._base import Metric
from .metrics._margins import MarginMetric

MAX_PARTS = 100
# A formula is differentiated once for each named output. This is for all but the first, and takes a few seconds.
MAX_FURTHER_STEPS = 10_000
_PACKAGES = {"": _losses, "distributions.": distributions, "metrics.": metrics}
# By the name that `to_dict` writes, each class's package.
_CATALOGUE = {prefix + name: package for prefix, package in _PACKAGES.items() for name in package.__all__}
# People may leave the package out. A loss keeps a name that it shares with a distribution.
_FULL_NAMES = {name.rpartition(".")[2]: name for name in _CATALOGUE} | {name: name for name in _CATALOGUE}


def full_name(name: str) -> str | None:
    """Such as `metrics.MAE`. None if the catalogue has no class of that name."""
    return _FULL_NAMES.get(name)


@public
def from_dict(data: Mapping[str, Any], /) -> Any:
    """The loss or metric that `to_dict` describes: `from_dict({"name": "Huber", "delta": 2})` is `Huber(delta=2)`.

    It imports and runs nothing that the data names. Anything wrong with the data is a `ValueError`.
    """
    return _opened(data, MAX_FURTHER_STEPS)


def from_note(data: Any) -> Any:
    """A model's own loss or metric, which must open however long it is."""
    return _opened(data, math.inf)


def _opened(data: Any, most_steps: float) -> Any:
    try:
        return _DictReader(most_steps).read(plain_copy(data))
    except (TypeError, ValueError) as error:  # a constructor raises the first for a value of the wrong kind
        raise ValueError(f"from_dict: {error}") from None
    except RecursionError:
        raise ValueError("from_dict: the formula is nested too deeply to differentiate") from None


class _DictReader:
    def __init__(self, most_steps: float) -> None:
        self._n_parts, self._steps_left = 0, most_steps

    def read(self, data: Any) -> Any:
        self._n_parts += 1
        if self._n_parts > MAX_PARTS:
            raise ValueError(f"there are more losses and metrics than the limit of {MAX_PARTS}")
        entries = Entries(data)
        name, n_threads = entries.take("name", str), entries.take("n_threads", int, default=None)
        value: Loss | Metric
        if name == "Loss.metric":
            value = self._linked(entries, n_threads)
        elif name == "sum":
            terms = tuple(map(self.read, entries.take("terms", list)))
            value = LossSum(terms=terms, weights=entries.take_numbers("weights", list), n_threads=n_threads)
        elif name in ("custom_loss", "custom_metric"):
            from ._custom import values  # on first use, as a catalogue's loss needs no tracer

            if name == "custom_loss":
                self._count_steps(data.get("outputs"), data.get("formula"))
            value = (values.read_loss if name == "custom_loss" else values.read_metric)(entries, n_threads)
        else:
            value = _of_catalogue(name, entries, n_threads)
        if isinstance(value, Loss) and (offset := entries.take("offset", str, default=None)) is not None:
            value = value.with_offset(offset)
        entries.require_all_taken(name)
        describe(value)  # so that nothing is left to fail at its first use
        return value

    def _count_steps(self, outputs: Any, formula: Any) -> None:
        if type(outputs) is list and type(formula) is list:
            self._steps_left -= max(len(outputs) - 1, 0) * len(formula)
            if self._steps_left < 0:
                raise ValueError(
                    f"a formula of {len(formula):,} steps and {len(outputs)} outputs is past the limit of "
                    f"{MAX_FURTHER_STEPS:,} steps for all outputs but the first together. Store such a loss with pickle"
                )

    def _linked(self, entries: Entries, n_threads: int | None) -> Metric:
        loss = self.read(entries.take("loss", dict))
        if not isinstance(loss, Loss):
            raise ValueError(f"'loss' must be a loss, got {loss}")
        linked = tuple(self.read(metric) for metric in entries.take("metrics", list, default=[]))
        return MarginMetric(loss=loss, metrics=linked, n_threads=n_threads)


def _of_catalogue(name: str, entries: Entries, n_threads: int | None) -> Any:
    if name not in _FULL_NAMES:
        import difflib  # only here, as every training imports this module

        alike = difflib.get_close_matches(name[:80].title(), _FULL_NAMES, n=1)
        advice = f". Did you mean {alike[0]!r}?" if alike else ""
        raise ValueError(f"there is no loss or metric named {quoted(name)}{advice}")
    cls = getattr(_CATALOGUE[_FULL_NAMES[name]], name.rpartition(".")[2])
    parameters = {}
    for field in dataclasses.fields(cls):
        if field.name != "n_threads" and not field.name.startswith("_"):
            take = entries.take_numbers if "float" in str(field.type) else entries.take
            value = take(field.name, type(None), bool, int, float, str, list, dict, default=field.default)
            parameters[field.name] = _as_parameter(field.name, value)
    return cls(**parameters, n_threads=n_threads)


def _as_parameter(name: str, value: Any) -> Any:
    """But for `by`, a list or a dictionary holds numbers. The keys of a dictionary are classes."""
    if name == "by":
        return value
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if not all(type(item) in (int, float) for item in items):
        raise ValueError(f"{name!r} may hold only numbers, got {quoted(value)}")
    if isinstance(value, dict):
        return {int(key) if key.isdecimal() and len(key) < 20 else key: item for key, item in value.items()}
    return value
