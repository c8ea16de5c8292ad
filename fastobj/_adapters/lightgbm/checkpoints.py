"""What a callback of the user's sees of a booster: the model of a training that ends with this round."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import lightgbm

from . import held_out, internals

# What LightGBM reads of a callback.
_PLACING = ("order", "before_iteration")


class Source(Protocol):
    def snapshot(self, most_rounds: int | None = None) -> lightgbm.Booster | None: ...
    def break_off(self) -> None: ...


def _of_snapshot(name: str) -> Callable[..., Any]:
    """A method that shows the model, and may be asked for its first rounds."""
    method = getattr(lightgbm.Booster, name)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(booster: Any, *arguments: Any, **options: Any) -> Any:
        given = signature.bind(booster, *arguments, **options).arguments
        end = max(given.get("num_iteration") or 0, 0) and given["num_iteration"] + given.get("start_iteration", 0)
        source = _hide(booster)
        try:
            finished = source.snapshot(end)
            return method(booster if finished is None else finished, *arguments, **options)
        finally:
            _show(booster, source)

    return call


class _ShownBooster(lightgbm.Booster):
    """A booster has this class while such a callback runs. LightGBM's other methods go through these."""

    model_to_string, save_model, dump_model, predict, get_leaf_output, lower_bound, upper_bound = map(
        _of_snapshot,
        ("model_to_string", "save_model", "dump_model", "predict", "get_leaf_output", "lower_bound", "upper_bound"),
    )

    def __reduce__(self) -> Any:
        """A pickle is a plain booster, which opens without fastobj."""
        return functools.partial(lightgbm.Booster, model_str=self.model_to_string(num_iteration=-1)), ()


def _show(booster: Any, source: Source) -> None:
    booster.fastobj_source, booster.__class__ = source, _ShownBooster


def _hide(booster: Any) -> Any:
    booster.__class__ = lightgbm.Booster
    return vars(booster).pop("fastobj_source", None)


class _Shown:
    """Takes the place of one callback."""

    def __init__(self, callback: Any, get_sources: Callable[[], Mapping[Any, Source]]) -> None:
        self._callback, self._get_sources = callback, get_sources
        vars(self).update({name: getattr(callback, name) for name in _PLACING if hasattr(callback, name)})

    def __call__(self, env: Any) -> None:
        sources = self._get_sources()
        try:
            try:
                for booster, source in sources.items():
                    _show(booster, source)
                self._callback(env)
            finally:
                for booster in sources:
                    _hide(booster)
        except lightgbm.callback.EarlyStopException:
            raise
        except BaseException:
            for source in sources.values():
                source.break_off()
            raise


def showing_snapshots(callbacks: Any, get_sources: Callable[[], Mapping[Any, Source]]) -> list[Any]:
    """The same callbacks. `get_sources` gives each booster of the training, with what makes its snapshots."""
    return [
        _Shown(one, get_sources) if held_out.has_unknown([one]) and not internals.is_stopper(one) else one
        for one in callbacks
    ]
