"""The only module that reads the variables of a loss's or a metric's callers. It keeps no frame past a call.

Neither library tells a callback which model it trains, or how. Their own loops know, and are some frames up.
Each adapter's `internals` names what it reads there.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, takewhile
from operator import itemgetter
from types import FrameType
from typing import Any, NamedTuple

# A public parameter of every `train` and `cv`, by which their frames are known however they are wrapped or renamed.
_OF_A_LOOP = "num_boost_round"
_MOST_METRICS = 100


class Library(NamedTuple):
    """A library whose private names we read. One that is missing is an error, and nothing stands in for it."""

    package: str
    title: str
    newest_tested: str
    # The advice if its own training cannot be joined.
    use_ours: str
    # The method of its booster that calls a metric.
    evaluation: str

    def changed(self, finding: str, way_round: str = "") -> RuntimeError:
        version = getattr(sys.modules[self.package], "__version__")  # noqa: B009
        install = f"{self.title} {self.newest_tested}, or a later fastobj"
        cure = f"{way_round}. Or install {install}" if way_round else f"Install {install}"
        return RuntimeError(f"{self.title} {version} is not as fastobj expects: {finding}. {cure}")

    def attribute(self, owner: Any, name: str, way_round: str = "") -> Any:
        try:
            return getattr(owner, name)
        except AttributeError:
            title = getattr(owner, "__name__", type(owner).__name__)
            raise self.changed(f"{title} has no {name}", way_round) from None

    def getter(self, name: str, way_round: str = "") -> Callable[[Any], Any]:
        return partial(self.attribute, name=name, way_round=way_round)

    def checked(self, entries: Mapping[str, Any], place: str, way_round: str = "") -> "Checked":
        found = Checked(entries)
        found.refusal = lambda name: self.changed(f"{place} has no {name}", way_round)
        return found


class Checked(dict[str, Any]):
    """A library's variables or settings by name. `refusal` makes the error for one that is missing."""

    refusal: Callable[[str], RuntimeError]

    def __missing__(self, name: str) -> Any:
        raise self.refusal(name)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def wrapped_by(package: str, wrapper: Any) -> dict[str, Any]:
    """What a function or an object holds, by name, if that package has made it."""
    is_function = inspect.isfunction(wrapper)
    home = wrapper.__globals__.get("__name__") if is_function else type(wrapper).__module__
    if str(home).partition(".")[0] != package or not callable(wrapper):
        return {}
    if is_function:
        cells = (cell.cell_contents for cell in wrapper.__closure__ or ())
        return dict(zip(wrapper.__code__.co_freevars, cells, strict=True))
    return vars(wrapper)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


class Stack:
    """A frame and its callers, among which are a library's. `way_round` is the advice if those have changed."""

    def __init__(self, library: Library, frame: FrameType, way_round: str = "") -> None:
        self.library, self._frame, self._way_round = library, frame, way_round

    def _is_theirs(self, frame: FrameType) -> bool:
        return package_of(frame) == self.library.package

    def _variables(self, frame: FrameType) -> Checked:
        return self.library.checked(frame.f_locals, frame.f_code.co_qualname, self._way_round)

    def changed(self, finding: str) -> RuntimeError:
        return self.library.changed(finding, self._way_round)

    def _directly_in(self, function: str) -> bool:
        """Whether the library's function of this name is calling, through nothing but that library's code."""
        return any(frame.f_code.co_name == function for frame in takewhile(self._is_theirs, _outwards(self._frame)))

    def is_called_by_loop(self) -> bool:
        """Whether a `train` or a `cv` is calling, through nothing but that library's code."""
        return any(
            _OF_A_LOOP in frame.f_code.co_varnames for frame in takewhile(self._is_theirs, _outwards(self._frame))
        )

    def is_updating(self) -> bool:
        return self._directly_in("update")

    def is_evaluating(self) -> bool:
        return self._directly_in(self.library.evaluation)

    def find(self, is_wanted: Callable[[FrameType], bool]) -> Checked | None:
        """The variables of the nearest such frame of the library's."""
        frames = (frame for frame in _outwards(self._frame) if self._is_theirs(frame) and is_wanted(frame))
        return next(map(self._variables, frames), None)

    def variables_of(self, function: str | None = None) -> Checked:
        """The variables of the library's nearest function of this name, or of any name."""
        if (variables := self.find(lambda frame: function in (None, frame.f_code.co_name))) is None:
            raise self.changed(f"its {function} is not among the callers")
        return variables

    def loop(self) -> Checked:
        """The variables of the nearest `train` or `cv`."""
        if (variables := self.find(lambda frame: _OF_A_LOOP in frame.f_code.co_varnames)) is None:
            raise self.changed("neither its train nor its cv is among the callers")
        return variables

    def in_waiting_thread(self) -> "Stack | None":
        """If the caller is a closure in a pool's thread: the stack of the function that made it, and waits for it."""
        code, own = self._frame.f_code, self._frame.f_locals
        for top in sys._current_frames().values() if code.co_freevars else ():
            for maker in (frame for frame in _outwards(top) if code in frame.f_code.co_consts):
                if all(maker.f_locals.get(name) is own[name] for name in code.co_freevars):
                    return Stack(self.library, maker, self._way_round)
        return None

    def loop_calling(self, callback: Any) -> Checked | None:
        """The variables of the nearest loop, if that was given this very callback, and the call is its own.

        It is its own if only the library's code lies on the way, or if the loop has handed the callback down that way,
        as to a wrapper of `Booster.update`. Otherwise it comes from a function of the user's.
        """
        is_direct, callee = True, None
        for frame in _outwards(self._frame):
            if (package := package_of(frame)) == "fastobj":  # which is already at work on the loop's own call
                break
            is_theirs = package == self.library.package
            if is_theirs and _OF_A_LOOP in frame.f_code.co_varnames:
                variables = self._variables(frame)
                values = variables.values() if is_direct or callee is None else _arguments_of(callee)
                return variables if self._is_among(callback, [*values]) else None
            is_direct, callee = is_direct and is_theirs, frame
        return None

    def _is_among(self, callback: Any, values: list[Any]) -> bool:
        """Whether it is one of them, or in a list, or in a wrapper of the library's such as an estimator makes."""
        if id(callback) in map(id, values):
            return True
        # A long list is data.
        lists = [value for value in values if type(value) in (list, tuple) and len(value) <= _MOST_METRICS]
        callables = [*filter(callable, chain(values, *lists))]
        held = [one for wrapper in callables for one in wrapped_by(self.library.package, wrapper).values()]
        return id(callback) in map(id, [*callables, *held])


def in_nearest_of(libraries: Mapping[str, Library], caller: FrameType) -> Stack | None:
    """A callback's callers, for the nearest of these libraries among them. Every call of a loss asks this."""
    for frame in _outwards(caller):
        if library := libraries.get(package_of(frame)):
            return Stack(library, caller, library.use_ours)
    return None


def reading(function: str | None, *names: str) -> Callable[[Stack], Any]:
    """What reads these variables of a stack's nearest function of this name, or of any name."""
    return lambda stack: itemgetter(*names)(stack.variables_of(function))


def _arguments_of(frame: FrameType) -> list[Any]:
    names, rest, named_rest, values = inspect.getargvalues(frame)
    return [*map(values.get, names), *values.get(rest or "", ()), *dict(values.get(named_rest or "", {})).values()]
