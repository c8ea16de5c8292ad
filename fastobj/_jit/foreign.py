"""Other libraries' code that meets a stand-in, and expects a real array."""

import dis
import re
from types import FrameType

_ADVICE = "Under fastobj.jit the arrays are stand-ins. Where a library insists on a real one, pass np.asarray(array)"
# They may store what they take for an array, or hand it to compiled code.
_KEEPERS = ("pandas", "polars", "scipy", "sklearn")


def keeper_running(frame: FrameType) -> str | None:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package if package in _KEEPERS else None


def is_shuffling(frame: FrameType) -> bool:
    """Whether a function that names `shuffle` is waiting for compiled code.

    NumPy's shuffles swap the rows of anything but an ndarray as `x[i], x[j] = x[j], x[i]`, which views would spoil.
    """
    return "shuffle" in frame.f_code.co_names and "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]


def advise(error: Exception) -> None:
    """Add to an error that a stand-in may have caused."""
    if not (error.args and isinstance(text := error.args[0], str)) or _ADVICE in text:
        return
    refused = isinstance(error, TypeError | NotImplementedError) and re.search("array|buffer", text, re.IGNORECASE)
    if refused or "Lazy" in text:
        error.args = (f"{text}\n{_ADVICE}", *error.args[1:])
