"""The folder of compiled code. Whatever goes wrong in it, the answer is that the code is not there.

A file is named by its key, and starts with a checksum of that key and of the rest. So a cut, corrupt or swapped file
is never run. Since files do get run, the folder and each file must be this user's, and closed to others' writing.
"""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from .private_files import Folder, private_folder, require_private

# Past this, the files that have gone unused for longest are deleted. A loop takes 4 to 40 kB.
MOST_BYTES = 64 * 2**20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The folder may hold the user's other files. A draft is one that a killed process left, or that is being written.
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.loop(\.[0-9a-f]{16}\.draft)?")


def location() -> str | None:
    """The folder, or None if the cache is off or the user has no home."""
    if os.environ.get("FASTOBJ_NO_CACHE", "") not in ("", "0"):
        return None
    with suppress(RuntimeError):
        chosen = os.environ.get("FASTOBJ_CACHE_DIR") or platformdirs.user_cache_dir("fastobj", appauthor=False)
        return str(Path(chosen).expanduser())
    return None


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(path: str, key: str) -> bytes | None:
    name = f"{key}.loop"
    with suppress(OSError), private_folder(path) as folder, open(name, "rb", opener=folder.open) as file:
        require_private(file.fileno())
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size <= MOST_BYTES:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            with suppress(OSError):  # a read-only folder still serves
                folder.touch(name)
            return content if checksum == _checksum(key, content) else None
    return None


def write(path: str, key: str, content: bytes) -> None:
    """By renaming a draft, so that readers and other writers meet only whole files."""
    with suppress(OSError):
        os.makedirs(path, 0o700, exist_ok=True)
        with private_folder(path) as folder:
            draft = f"{key}.loop.{os.urandom(8).hex()}.draft"
            try:
                with open(draft, "xb", opener=folder.open) as file:
                    file.write(_checksum(key, content) + content)
                folder.replace(draft, f"{key}.loop")
            finally:
                folder.remove(draft)
            _trim(folder)


def _trim(folder: Folder) -> None:
    files = []
    for entry in folder.entries():
        if _OUR_FILE.fullmatch(entry.name):
            with suppress(FileNotFoundError):  # another process is trimming too
                status = entry.stat(follow_symlinks=False)
                files.append((status.st_mtime_ns, -(-status.st_size // _BLOCK_BYTES) * _BLOCK_BYTES, entry.name))
    total = 0
    for _, size, name in sorted(files, reverse=True):
        total += size
        if total > MOST_BYTES:
            folder.remove(name)
