"""The folder of compiled code. Whatever goes wrong in it, the answer is that the code is not there.

A file is named by its key, and starts with a checksum of that key and of the rest. So a cut, corrupt or swapped file
is never run. Since files do get run, the folder and each file must be this user's, and closed to others' writing.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import platformdirs

# Past this, the files that have gone unused for longest are deleted. A loop takes 4 to 40 kB.
MOST_BYTES = 64 * 2**20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The folder may hold the user's other files. A draft is one that a killed process left, or that is being written.
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.loop(\.[0-9a-f]{16}\.draft)?")


def location() -> str | None:
    """The folder, or None if the cache is off. It always is on Windows, where no mode says who can write it."""
    if os.environ.get("FASTOBJ_NO_CACHE", "") not in ("", "0") or os.name != "posix":
        return None
    path = os.path.expanduser(os.environ.get("FASTOBJ_CACHE_DIR") or platformdirs.user_cache_dir("fastobj"))
    return None if path.startswith("~") else path  # a user with no home


def _require_private(descriptor: int) -> os.stat_result:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("others can write to it")
    return status


@contextmanager
def _opened(path: str) -> Iterator[int]:
    """Files are reached through the descriptor, so nobody can put another folder in the place of the one checked."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(folder)
        yield folder
    finally:
        os.close(folder)


def _open_in(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(path: str, key: str) -> bytes | None:
    with (
        suppress(OSError),
        _opened(path) as folder,
        open(f"{key}.loop", "rb", opener=partial(_open_in, folder)) as file,
    ):
        status = _require_private(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size <= MOST_BYTES:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            with suppress(OSError):  # a read-only folder still serves
                os.utime(file.fileno())
            return content if checksum == _checksum(key, content) else None
    return None


def write(path: str, key: str, content: bytes) -> None:
    """By renaming a draft, so that readers and other writers meet only whole files."""
    with suppress(OSError):
        os.makedirs(path, 0o700, exist_ok=True)
        with _opened(path) as folder:
            draft = f"{key}.loop.{os.urandom(8).hex()}.draft"
            try:
                with open(draft, "xb", opener=partial(_open_in, folder)) as file:
                    file.write(_checksum(key, content) + content)
                os.replace(draft, f"{key}.loop", src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
            _trim(folder)


def _trim(folder: int) -> None:
    files = []
    for name in filter(_OUR_FILE.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):  # another process is trimming too
            status = os.lstat(name, dir_fd=folder)
            files.append((status.st_mtime_ns, -(-status.st_size // _BLOCK_BYTES) * _BLOCK_BYTES, name))
    total = 0
    for _, size, name in sorted(files, reverse=True):
        total += size
        if total > MOST_BYTES:
            with suppress(OSError):
                os.unlink(name, dir_fd=folder)
