"""The only module that reads the variables of a loss's or a metric's callers.

Neither library tells a callback which model it trains, or how. Their own loops know, and are a few frames up.
A caller is known by its exact code object, and no frame is kept.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

Variables = Mapping[str, Any]

# No search goes through more frames than this, or twice as many if it also passes through our own.
_DEPTH = 8


def code_of(function: Callable[..., Any]) -> CodeType:
    """Under any decorators."""
    return inspect.unwrap(function).__code__


def library_of(callee: Any) -> str:
    """The package whose code is calling `callee`."""
    return _package_of(_caller_of(callee))


def directly(callee: Any, *codes: CodeType | None) -> list[Variables] | None:
    """The variables of the function that is calling `callee`, then of its caller and so on, if they are just these."""
    frame, frames = _caller_of(callee), []
    for code in codes:
        # Equal, not identical: on Dask a closure reaches its worker as a pickle of its code.
        if frame is None or frame.f_code != code:
            return None
        frames.append(frame)
        frame = frame.f_back
    return [frame.f_locals for frame in frames]


def within(library: str, callee: Any, *codes: CodeType) -> Variables | None:
    """Those of the nearest caller that is one of these, if nothing but that library's code lies on the way."""
    for frame in _outwards(_caller_of(callee)):
        if _package_of(frame) != library:
            break
        if any(frame.f_code is code for code in codes):
            return frame.f_locals
    return None


def nearest(*codes: CodeType) -> Variables:
    """Those of the nearest caller that is one of these, for a callback that only they can be calling."""
    for frame in _outwards(inspect.currentframe()):
        if any(frame.f_code is code for code in codes):
            return frame.f_locals
    raise RuntimeError(f"{codes[0].co_qualname} was expected among the callers")


def behind(library: str, code: CodeType) -> Variables | None:
    """Those of a caller with code equal to this, if nothing but ours and that library's lies on the way."""
    for frame in _outwards(inspect.currentframe(), 2 * _DEPTH):
        if frame.f_code == code:
            return frame.f_locals
        if _package_of(frame) not in ("fastobj", library):
            break
    return None


def _package_of(frame: FrameType | None) -> str:
    return str(frame and frame.f_globals.get("__name__")).partition(".")[0]


def _caller_of(callee: Any) -> FrameType | None:
    call = type(callee).__call__.__code__
    for frame in _outwards(inspect.currentframe()):
        if frame.f_code is call:
            return frame.f_back
    return None


def _outwards(frame: FrameType | None, depth: int = _DEPTH) -> Iterator[FrameType]:
    """This frame, then its caller and so on."""
    for _ in range(depth):
        if frame is None:
            return
        yield frame
        frame = frame.f_back
