"""The OpenMP runtime that another library is linked to."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_int, c_uint, c_void_p
from typing import NamedTuple


class OpenMP(NamedTuple):
    # Where the functions of OpenMP's standard are found, such as `omp_get_max_threads`.
    library: ctypes.CDLL
    # As `Team.start`.
    start: Callable[[int, int, int], None]


def linked_to(library: ctypes.CDLL) -> OpenMP | None:
    """Except on Windows, a name is also sought in all that a library depends on. So a wheel's renamed copy is found."""
    if sys.platform == "win32":
        # There a library is linked by name, to the first copy that was loaded.
        find = ctypes.WINFUNCTYPE(c_void_p, ctypes.c_wchar_p)(("GetModuleHandleW", ctypes.windll.kernel32))
        handle = find("vcomp140.dll")
        return _microsofts(ctypes.CDLL("vcomp140.dll", handle=handle)) if handle else None
    return _gnus(library) if hasattr(library, "GOMP_parallel") else None


def _gnus(library: ctypes.CDLL) -> OpenMP:
    """LLVM's runtime has this entry too."""
    parallel = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint, c_uint)(("GOMP_parallel", library))
    return OpenMP(library, lambda function, argument, size: parallel(function, argument, size, 0))


def _microsofts(library: ctypes.CDLL) -> OpenMP:
    """These two calls are what its compiler emits for a parallel region."""
    set_next_size = ctypes.CFUNCTYPE(None, c_int)(("_vcomp_set_num_threads", library))
    fork = ctypes.CFUNCTYPE(None, c_int, c_int, c_void_p, c_void_p)(("_vcomp_fork", library))

    def start(function: int, argument: int, size: int) -> None:
        set_next_size(size)
        fork(True, 1, function, argument)  # in parallel, and with one argument

    return OpenMP(library, start)
