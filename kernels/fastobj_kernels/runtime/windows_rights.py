"""Who can write to a file on Windows. Its mode does not say, but its security descriptor does."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from ctypes import byref, c_void_p
from functools import cache
from typing import Any


def _sid(authority: int, *parts: int) -> bytes:
    """The binary form of the account S-1-authority-parts."""
    return bytes([1, len(parts)]) + authority.to_bytes(6, "big") + struct.pack(f"<{len(parts)}I", *parts)


# The system and its administrators, who can change any file anyway.
_MASTERS = _sid(5, 18), _sid(5, 32, 544)
# In a list of rights, this stands for whoever owns the file.
_ITS_OWNER = _sid(3, 4)
# To read or run it, to read its attributes and rights, and to wait for it. Any other right counts as writing.
_READING = 0xA012_00A9
_ALLOWS, _DENIES = 0, 1
_ONLY_FOR_CHILDREN = 0x08


def _sid_at(data: bytes, offset: int) -> bytes:
    return data[offset : offset + 8 + 4 * data[offset + 1]]


def _writers(security: bytes, offset: int) -> Iterator[bytes | None]:
    """Those whom the list of rights at this offset lets write. None is for an entry of a kind that is not known."""
    (n_entries,), offset = struct.unpack_from("<H", security, offset + 4), offset + 8
    for _ in range(n_entries):
        kind, flags, size, rights = struct.unpack_from("<BBHI", security, offset)
        if kind != _DENIES and not flags & _ONLY_FOR_CHILDREN and rights & ~_READING:
            yield _sid_at(security, offset + 8) if kind == _ALLOWS else None
        offset += size


def is_only_for(user: bytes, security: bytes) -> bool:
    """Whether a self-relative security descriptor keeps all others from writing. With no list of rights, all can."""
    owner, _, _, rights = struct.unpack_from("<4I", security, 4)
    trusted = {user, *_MASTERS}
    if not (owner and rights and _sid_at(security, owner) in trusted):
        return False
    return all(writer in trusted or writer == _ITS_OWNER for writer in _writers(security, rights))


if sys.platform == "win32":
    import msvcrt

    _kernel, _security = ctypes.WinDLL("kernel32"), ctypes.WinDLL("advapi32")
    _kernel.CreateFileW.restype = ctypes.c_ssize_t

    _OWN_TOKEN, _ITS_USER = -4, 1
    _OWNER_AND_RIGHTS = 0x1 | 0x4
    _TO_READ, _SHARE_ALL_BUT_RENAMING, _EXISTING, _MAY_BE_A_FOLDER = 0x8000_0000, 0x1 | 0x2, 3, 0x0200_0000

    def _ask(function: Any, handle: int, question: int) -> ctypes.Array[ctypes.c_char]:
        """The first call tells the size of the answer."""
        size = ctypes.c_uint32()
        function(c_void_p(handle), question, None, 0, byref(size))
        answer = ctypes.create_string_buffer(size.value)
        if not function(c_void_p(handle), question, answer, size, byref(size)):
            raise ctypes.WinError()
        return answer

    @cache
    def _user() -> bytes:
        """The answer starts with a pointer to a later part of itself."""
        answer = _ask(_security.GetTokenInformation, _OWN_TOKEN, _ITS_USER)
        return _sid_at(answer.raw, ctypes.c_size_t.from_buffer(answer).value - ctypes.addressof(answer))

    def is_private(descriptor: int) -> bool:
        security = _ask(_security.GetKernelObjectSecurity, msvcrt.get_osfhandle(descriptor), _OWNER_AND_RIGHTS)
        return is_only_for(_user(), security.raw)

    def open_folder(path: str) -> int:
        """`os.open` takes no folder."""
        handle = _kernel.CreateFileW(path, _TO_READ, _SHARE_ALL_BUT_RENAMING, None, _EXISTING, _MAY_BE_A_FOLDER, None)
        if handle == -1:
            raise ctypes.WinError()
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
