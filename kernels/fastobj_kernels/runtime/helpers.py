"""Threads of our own, for a library that has no team to join.

A helper is a Python thread that waits and works inside one compiled function, and so never wants the GIL. A whole job
is one compiled call too, which Ctrl-C cannot leave while a helper still writes to the job's arrays.

Each helper has a seat, whose state says whose move it is:

    IDLE -> ASLEEP               the helper has no work
    IDLE or ASLEEP -> CALLED     the caller has work
    CALLED -> WORKING -> IDLE    the helper does it
    CALLED -> IDLE               the caller was done first, and does not wait for a helper that has yet to wake
    WORKING -> AWAITED -> IDLE   the caller sleeps until the helper is done
"""

import ctypes
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ..deferred import inlined, intrinsic, once, types
from .compiler import Compiled, compile_function, signature_of_integers
from .memory import INT64, call
from .table import integers, reader

_IDLE, _ASLEEP, _CALLED, _WORKING, _AWAITED = range(5)
_WAIT = 1


class _Seat(ctypes.Structure):
    _fields_ = integers(
        "state",
        "function",  # 0 tells the helper to end
        "argument",
        # The locks on which the helper and the caller sleep.
        "for_work",
        "for_helper",
        # Python's own functions for locks. They need no GIL, and are the same on every system.
        "acquire",
        "release",
        "next",  # the next helper's seat
    )


_seat_at = reader(_Seat)


def _of_python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


@intrinsic
def _changes(typing: Any, seat: Any, old: Any, new: Any) -> Any:
    """Atomically change the state if it is `old`, and tell whether it was. Earlier writes go with the change."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        state = builder.inttoptr(values[0], INT64.as_pointer())
        return builder.extract_value(builder.cmpxchg(state, values[1], values[2], "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), emit


@inlined
def _sleep_through(address: int, state: int, asleep: int, lock: int) -> None:
    """Sleep until the seat no longer has this state. To spin first gained nothing, on 2 cores or on 16."""
    if _changes(address, state, asleep):
        call(_seat_at(address, 0).acquire, (lock, _WAIT))


@inlined
def _move_on(address: int, state: int, asleep: int, lock: int, new: int) -> None:
    """End the other thread's `_sleep_through`."""
    if not _changes(address, state, new):
        _changes(address, asleep, new)
        call(_seat_at(address, 0).release, (lock,))


def _serve(address: int) -> int:
    seat = _seat_at(address, 0)
    while True:
        _sleep_through(address, _IDLE, _ASLEEP, seat.for_work)
        if _changes(address, _CALLED, _WORKING):
            if seat.function == 0:
                return 0
            call(seat.function, (seat.argument,))
            _move_on(address, _WORKING, _AWAITED, seat.for_helper, _IDLE)


def _lead(first_seat: int, n_helpers: int, function: int, argument: int) -> int:
    address = first_seat
    for _ in range(n_helpers):
        seat = _seat_at(address, 0)
        seat.function, seat.argument = function, argument
        _move_on(address, _IDLE, _ASLEEP, seat.for_work, _CALLED)
        address = seat.next
    if function == 0:
        return 0
    call(function, (argument,))
    address = first_seat
    for _ in range(n_helpers):
        seat = _seat_at(address, 0)
        if _changes(address, _CALLED, _IDLE):
            call(function, (argument,))
        else:
            _sleep_through(address, _WORKING, _AWAITED, seat.for_helper)
        address = seat.next
    return 0


class _Code(NamedTuple):
    compiled: tuple[Compiled, Compiled]
    serve: Callable[[int], int]
    lead: Callable[[int, int, int, int], int]


@once
def _code() -> _Code:
    serve, lead = compile_function(signature_of_integers(1), _serve), compile_function(signature_of_integers(4), _lead)
    return _Code((serve, lead), serve.as_function(1), lead.as_function(4))


def _new_seat(next_seat: int) -> _Seat:
    allocate = _of_python("PyThread_allocate_lock", ctypes.c_void_p)
    acquire = _of_python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    release = ctypes.pythonapi.PyThread_release_lock
    locks = allocate(), allocate()
    for lock in locks:  # so that the next to ask for it sleeps
        acquire(lock, _WAIT)
    return _Seat(_IDLE, 0, 0, *locks, _address_of(acquire), _address_of(release), next_seat)


def _help(seat: _Seat, serve: Callable[[int], int]) -> None:
    serve(ctypes.addressof(seat))
    for lock in (seat.for_work, seat.for_helper):
        _of_python("PyThread_free_lock", None, ctypes.c_void_p)(lock)


class _Helpers:
    """Those of one calling thread, as in OpenMP. They end when it does."""

    def __init__(self) -> None:
        # Each leads on to the one before it.
        self.seats: list[_Seat] = []

    def add_one(self) -> None:
        seat, code = _new_seat(ctypes.addressof(self.seats[-1]) if self.seats else 0), _code()
        # The seat is an argument so that it lives until then. At exit the helper is left asleep.
        weakref.finalize(self, lambda seat: code.lead(ctypes.addressof(seat), 1, 0, 0), seat).atexit = False
        self.seats.append(seat)
        with suppress(RuntimeError):  # if there are no more threads to be had, the caller does that share
            threading.Thread(target=_help, args=(seat, code.serve), name="fastobj", daemon=True).start()


_of_thread = threading.local()


def start(function: int, argument: int, size: int) -> None:
    """As `Team.start`, with the caller as one of the threads. It makes the call of any helper that is late."""
    if (helpers := getattr(_of_thread, "helpers", None)) is None:
        helpers = _of_thread.helpers = _Helpers()
    while len(helpers.seats) < size - 1:
        helpers.add_one()
    first_seat = ctypes.addressof(helpers.seats[size - 2]) if size > 1 else 0
    _code().lead(first_seat, size - 1, function, argument)
