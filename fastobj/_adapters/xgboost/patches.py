"""Every patch that fastobj makes to one of XGBoost's objects. No class or module of XGBoost's is changed.

A patch to an object that the user can reach lasts for one call, and a `finally` undoes it.
"""

import copyreg
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np
import xgboost
from xgboost.callback import CallbackContainer, EarlyStopping

from ..._data.columns import exactly_attached_to
from .. import notes
from ..attaching import attach
from ..overriding import overriding, undoing
from . import internals

_GETTERS = {"get_label": "label", "get_weight": "weight"}
_SETTERS = ("set_float_info", "set_info", "set_label", "set_weight")
_PLAIN_PREDICTION = {"output_margin", "validate_features"}
_WHILE_DRIVEN = ("fastobj_driver", "fastobj_boosters")
_OF_THE_OUTCOME = (notes.LOSS, notes.HELD_BACK, notes.SEEN, notes.DECISION)
# Callbacks that stop early, each with whether it is to maximise.
Directions = Sequence[tuple[EarlyStopping, bool]]


def making_matrices(estimator: Any, make: Callable[..., xgboost.DMatrix]) -> Any:
    """Have `make(create, **arguments)` make each matrix of an estimator's `fit`, where XGBoost would call `create`."""
    name, create = internals.maker_of_matrices(estimator)
    return overriding(estimator, {name: functools.partial(make, create)})


def with_one_output(classifier: Any, carrier: str) -> Any:
    """Keep a classifier's `fit` from giving each of more than two classes an output, and the model a softmax."""
    name, configure = internals.last_look_at_parameters(classifier)

    def configure_for_one(model: Any, params: dict[str, Any], *rest: Any) -> Any:
        params.pop("num_class", None)
        return configure(model, params | {"objective": carrier}, *rest)

    return overriding(classifier, {name: configure_for_one})


@contextmanager
def directing(directions: Directions) -> Iterator[None]:
    with ExitStack() as stack:
        for callback, maximize in directions:
            stack.enter_context(overriding(callback, {"maximize": maximize}))
        yield


def _patched_call(patch: Callable[[], None], call: Callable[[], Any], undo: Callable[[], Any]) -> Any:
    """Make a patched call of every round. Ctrl-C does land in those, and could skip a context manager's exit."""
    try:
        patch()
        return call()
    finally:
        try:
            undo()
        except BaseException:
            undo()
            raise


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
    return _patched_call(lambda: vars(dmatrix).update(methods), call, undoing(vars(dmatrix), methods.keys()))


def take_data_of(used: xgboost.DMatrix, new: xgboost.DMatrix) -> None:
    """Give a fold's matrix the content of another. XGBoost is already at work on it, and has to keep the object."""
    used.handle, new.handle = new.handle, used.handle
    attach(used, **exactly_attached_to(new))


def take_model_of(booster: xgboost.Booster, other: xgboost.Booster) -> None:
    """Give a booster the model of another. XGBoost returns the object that it has trained."""
    booster.handle, other.handle = other.handle, booster.handle


class RecountedGradients(np.ndarray):
    """Gradients for a matrix that `take_data_of` has given another number of rows since XGBoost began the round.

    XGBoost 3.2 to 3.4 count the rows first, and reshape to that count whatever looks like one column.
    """

    shape = property(lambda self: (len(self), None))


class Driver(Protocol):
    """What takes over a booster's rounds. It calls `xgboost.Booster`'s own methods for XGBoost's part."""

    def update(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Any) -> None: ...
    def eval_set(self, evals: Any, iteration: int, feval: Any, output_margin: bool) -> str: ...
    def parameters_changed(self, params: Any) -> None: ...
    def model_replaced(self) -> None: ...
    def snapshot(self, most_rounds: int | None = None) -> xgboost.Booster | None: ...
    def prediction(self, dmatrix: xgboost.DMatrix, **options: Any) -> np.ndarray | None: ...
    def break_off(self) -> None: ...


def _of_snapshot(name: str) -> Callable[..., Any]:
    """A method that shows the model, and may be asked for its first rounds."""
    method = getattr(xgboost.Booster, name)

    @functools.wraps(method)
    def call(booster: "_DrivenBooster", *arguments: Any, **options: Any) -> Any:
        first, end = options.get("iteration_range", (0, 0))
        # Later trees alone have no constant.
        if first or (finished := booster.fastobj_driver.snapshot(end)) is None:
            return method(booster, *arguments, **options)
        return method(finished, *arguments, **options | ({"iteration_range": (0, 0)} if end else {}))

    return call


class _DrivenBooster(xgboost.Booster):
    """XGBoost has no hook that sees the booster and the DMatrix together. So a booster has this class as it trains.

    Whatever a callback saves, copies or predicts with is then the model of a training that ends with this round.
    """

    fastobj_driver: Driver
    fastobj_boosters: "DrivenBoosters"

    def load_model(self, fname: Any) -> None:
        self.fastobj_driver.model_replaced()
        super().load_model(fname)

    def set_param(self, params: Any, value: str | None = None) -> None:
        self.fastobj_driver.parameters_changed(params)
        super().set_param(params, value)

    def update(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Any = None) -> None:
        try:
            self.fastobj_driver.update(dtrain, iteration, fobj)
        except BaseException:  # XGBoost's own loop has no `finally` for us
            self.fastobj_boosters.break_off()
            raise

    def eval_set(self, evals: Any, iteration: int = 0, feval: Any = None, output_margin: bool = True) -> str:
        return self.fastobj_driver.eval_set(evals, iteration, feval, output_margin)

    save_model, save_raw, get_dump = map(_of_snapshot, ("save_model", "save_raw", "get_dump"))
    inplace_predict, _predict = map(_of_snapshot, ("inplace_predict", "predict"))

    def predict(self, data: xgboost.DMatrix, *arguments: Any, **options: Any) -> np.ndarray:
        is_plain = isinstance(data, xgboost.DMatrix) and not arguments and options.keys() <= _PLAIN_PREDICTION
        quick = self.fastobj_driver.prediction(data, **options) if is_plain else None
        return self._predict(data, *arguments, **options) if quick is None else quick

    def attr(self, key: str) -> str | None:
        finished = self.fastobj_driver.snapshot() if key in _OF_THE_OUTCOME else None
        return super().attr(key) if finished is None else finished.attr(key)

    def __getitem__(self, rounds: Any) -> xgboost.Booster:
        is_from_start = isinstance(rounds, slice) and not rounds.start and rounds.step in (None, 1)
        finished = self.fastobj_driver.snapshot(rounds.stop) if is_from_start else None
        return super().__getitem__(rounds) if finished is None else finished

    def __getstate__(self) -> dict[str, Any]:
        finished = self.fastobj_driver.snapshot()
        state = super().__getstate__() if finished is None else vars(self) | finished.__getstate__()
        return {name: value for name, value in state.items() if name not in _WHILE_DRIVEN}

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint taken during training is a plain booster, which opens without fastobj."""
        plain = (xgboost.Booster, object, None)
        return copyreg._reconstructor, plain, self.__getstate__()  # type: ignore[attr-defined]  # noqa: SLF001


def is_driven(booster: xgboost.Booster) -> bool:
    return isinstance(booster, _DrivenBooster)


class DrivenBoosters:
    """The boosters of one training. XGBoost makes them itself, so they join only once its loop is under way."""

    def __init__(self) -> None:
        self._drivers: dict[xgboost.Booster, Driver] = {}

    def add(self, booster: xgboost.Booster, driver: Driver) -> None:
        self._drivers[booster] = driver
        vars(booster).update(zip(_WHILE_DRIVEN, (driver, self), strict=True))
        booster.__class__ = _DrivenBooster

    def release(self) -> None:
        """Make them plain again."""
        for booster in self._drivers:
            booster.__class__ = xgboost.Booster
            for name in _WHILE_DRIVEN:
                vars(booster).pop(name, None)
        self._drivers = {}

    def break_off(self) -> None:
        """The training has failed."""
        drivers = [*self._drivers.values()]
        self.release()
        for driver in drivers:
            driver.break_off()

    @contextmanager
    def released_afterwards(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.break_off()
            raise
        finally:
            self.release()

    def during(
        self, call: Callable[[], Any], drivers: Mapping[xgboost.Booster, Driver], directions: Directions, *, stay: bool
    ) -> Any:
        """Make one call in which these boosters are driven, and these callbacks have their directions.

        With `stay` the boosters are still driven afterwards, unless the call fails.
        """

        def direct() -> None:
            for callback, maximize in directions:
                callback.maximize = maximize

        def undo() -> None:
            for callback, _ in directions:
                callback.maximize = None

        try:
            for booster, driver in () if self._drivers else drivers.items():
                self.add(booster, driver)
            result = _patched_call(direct, call, undo) if directions else call()
            if not stay:
                self.release()
            return result
        except BaseException:
            self.break_off()
            raise


class _SteeredCallbacks(CallbackContainer):
    """The callbacks of XGBoost's own `train` or `cv`, once a loss has joined. This object ends with that call.

    Its loop has no `finally` for us. So each of its steps undoes the patches if it fails.
    """

    fastobj_steering: Any

    def before_iteration(self, *arguments: Any) -> bool:  # type: ignore[override]
        return self.fastobj_steering.steered(functools.partial(super().before_iteration, *arguments))

    def after_iteration(self, *arguments: Any) -> bool:  # type: ignore[override]
        return self.fastobj_steering.steered(functools.partial(super().after_iteration, *arguments))


def steer(container: CallbackContainer, steering: Any) -> None:
    """From here on the steering is the first callback, and computes the custom metrics."""
    internals.put_in_place_of_metric(container, steering)
    vars(container)["fastobj_steering"] = steering
    container.__class__ = _SteeredCallbacks


def steering_of(container: CallbackContainer) -> Any:
    return vars(container).get("fastobj_steering")
