"""A folder and files that only this user, and the system's administrators, can have written."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

if sys.platform == "win32":
    from .windows_rights import is_private, open_folder

    _OPEN_FLAGS = 0
else:
    # A link is not followed, and a pipe is not waited for.
    _OPEN_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK

    def is_private(descriptor: int) -> bool:
        status = os.fstat(descriptor)
        return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)

    def open_folder(path: str) -> int:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


class Folder(NamedTuple):
    """An open folder. Nobody can put another in its place: its files are reached through its descriptor, or on
    Windows through its path, which cannot be renamed while it is open.
    """

    path: str = ""
    descriptor: int | None = None

    def _path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def open(self, name: str, flags: int) -> int:
        return os.open(self._path_of(name), flags | _OPEN_FLAGS, 0o600, dir_fd=self.descriptor)

    def touch(self, name: str) -> None:
        os.utime(self._path_of(name), dir_fd=self.descriptor)

    def replace(self, source: str, target: str) -> None:
        os.replace(self._path_of(source), self._path_of(target), src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor)

    def remove(self, name: str) -> None:
        """If it is there, and can be."""
        with suppress(OSError):
            os.unlink(self._path_of(name), dir_fd=self.descriptor)

    def entries(self) -> list[os.DirEntry[str]]:
        return list(os.scandir(self.path if self.descriptor is None else self.descriptor))


def require_private(descriptor: int) -> None:
    if not is_private(descriptor):
        raise PermissionError("others can write to it")


@contextmanager
def private_folder(path: str) -> Iterator[Folder]:
    path = os.path.realpath(path)  # a link could be made to lead elsewhere
    descriptor = open_folder(path)
    try:
        require_private(descriptor)
        yield Folder(descriptor=descriptor) if os.open in os.supports_dir_fd else Folder(path)
    finally:
        os.close(descriptor)
