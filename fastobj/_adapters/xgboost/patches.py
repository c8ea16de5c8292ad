"""Every patch that fastobj makes to one of XGBoost's objects. Each lasts for one call, and a `finally` undoes it.

No class or module of XGBoost's is changed.
"""

import copyreg
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import xgboost
from xgboost.callback import EarlyStopping

from ..overriding import overriding, undoing

_GETTERS = {"get_label": "label", "get_weight": "weight"}
_SETTERS = ("set_float_info", "set_info", "set_label", "set_weight")


def making_matrices(estimator: Any, make: Callable[..., xgboost.DMatrix]) -> Any:
    """Have `make(create, **arguments)` make each matrix of an estimator's `fit`, where XGBoost would call `create`."""
    name = "_create_ltr_dmatrix" if isinstance(estimator, xgboost.XGBRanker) else "_create_dmatrix"
    return overriding(estimator, {name: functools.partial(make, getattr(estimator, name))})


@contextmanager
def directing(callbacks: Iterable[Any], maximize: Callable[[str | None], bool | None]) -> Iterator[None]:
    """Tell each early-stopping callback that has no direction that of the metric it watches."""
    with ExitStack() as stack:
        for callback in callbacks:
            undirected = isinstance(callback, EarlyStopping) and callback.maximize is None
            if undirected and (direction := maximize(callback.metric_name)) is not None:
                stack.enter_context(overriding(callback, {"maximize": direction}))
        yield


def intercepting(
    dmatrix: xgboost.DMatrix, get: Callable[..., Any], set_: Callable[..., Any], call: Callable[[], Any]
) -> Any:
    """Make a call in which a matrix's getters of labels and weights go to `get(dmatrix, method, field)`, and its
    setters to `set_`.

    A callback under `jit` gets the real DMatrix, not a proxy, since it may compare it or use it as a key.
    Methods that the user has overridden are left alone, as is a matrix that another call has patched.
    """
    if vars(dmatrix).keys() & {*_GETTERS, *_SETTERS}:
        return call()
    plain = [name for name in _GETTERS if getattr(type(dmatrix), name) is getattr(xgboost.DMatrix, name)]
    methods = {name: functools.partial(get, dmatrix, name, _GETTERS[name]) for name in plain}
    methods |= {name: functools.partial(set_, dmatrix, name) for name in _SETTERS}
    undo = undoing(vars(dmatrix), methods.keys())
    # This runs in every round, so Ctrl-C does land in it, and could skip a context manager's exit.
    try:
        vars(dmatrix).update(methods)
        return call()
    finally:
        try:
            undo()
        except BaseException:
            undo()
            raise


class Driver(Protocol):
    """What takes over a booster's rounds. It calls `xgboost.Booster`'s own methods for XGBoost's part."""

    def update(self, booster: xgboost.Booster, dtrain: xgboost.DMatrix, iteration: int, fobj: Any) -> None: ...
    def eval_set(
        self, booster: xgboost.Booster, evals: Any, iteration: int, feval: Any, output_margin: bool
    ) -> str: ...
    def parameters_changed(self) -> None: ...


class _Driven(xgboost.Booster):
    """XGBoost has no hook that sees the booster and the DMatrix together. So a booster has this class as it trains."""

    fastobj_driver: Driver

    def set_param(self, params: Any, value: str | None = None) -> None:
        self.fastobj_driver.parameters_changed()
        super().set_param(params, value)

    def update(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Any = None) -> None:
        self.fastobj_driver.update(self, dtrain, iteration, fobj)

    def eval_set(self, evals: Any, iteration: int = 0, feval: Any = None, output_margin: bool = True) -> str:
        return self.fastobj_driver.eval_set(self, evals, iteration, feval, output_margin)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "fastobj_driver"}

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint taken during training is a plain booster, which opens without fastobj."""
        plain = (xgboost.Booster, object, None)
        return copyreg._reconstructor, plain, self.__getstate__()  # type: ignore[attr-defined]  # noqa: SLF001


class DrivenBoosters:
    """The boosters of one training. XGBoost makes them itself, so they join only once its loop is under way."""

    def __init__(self) -> None:
        self._boosters: list[tuple[xgboost.Booster, Any]] = []

    def add(self, booster: xgboost.Booster, driver: Driver) -> None:
        self._boosters.append((booster, driver))
        vars(booster)["fastobj_driver"] = driver
        booster.__class__ = _Driven

    def release(self) -> list[tuple[xgboost.Booster, Any]]:
        """Make them plain again, and return each with the driver that it had."""
        for booster, _ in self._boosters:
            booster.__class__ = xgboost.Booster
            vars(booster).pop("fastobj_driver", None)
        released, self._boosters = self._boosters, []
        return released

    @contextmanager
    def released_afterwards(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.release()
