"""The rule for Windows' security descriptors. It runs on any system, and on Windows also on that system's own bytes."""

import os
import re
import struct

import pytest

from fastobj_kernels.runtime.windows_rights import is_only_for
from tests.helpers.rights import security_of

pytestmark = [pytest.mark.any_xgboost, pytest.mark.platform]

ME, OTHER = "S-1-5-21-1-2-3-1001", "S-1-5-21-1-2-3-1002"
SYSTEM, ADMINISTRATORS, ITS_OWNER, EVERYONE, USERS = "S-1-5-18", "S-1-5-32-544", "S-1-3-4", "S-1-1-0", "S-1-5-32-545"
ALL, READ_AND_RUN, MODIFY = "0x1f01ff", "0x1200a9", "0x1301bf"
# To write, append, change attributes of both sorts, delete a child or itself, change rights or owner; generic ones.
WRITING = 0x2, 0x4, 0x10, 0x100, 0x40, 0x10000, 0x40000, 0x80000, 0x10000000, 0x40000000


def allows(who, rights=ALL, flags=""):
    return f"(A;{flags};{rights};;;{who})"


CASES = {
    "in a user's profile": (ME, allows(SYSTEM) + allows(ADMINISTRATORS) + allows(ME), True),
    "from os.mkdir with the mode 700": (ME, allows(SYSTEM) + allows(ADMINISTRATORS) + allows(ITS_OWNER), True),
    "made with an administrator's powers": (ADMINISTRATORS, allows(ADMINISTRATORS) + allows(ME), True),
    "others read": (ME, allows(ME) + allows(EVERYONE, READ_AND_RUN), True),
    "others are denied": (ME, f"(D;;{ALL};;;{OTHER})" + allows(ME), True),
    "a right of its children alone": (ME, allows(ME) + allows("S-1-3-0", flags="IO"), True),
    "another's": (OTHER, allows(ME), False),
    "another's, who writes as its owner": (OTHER, allows(ITS_OWNER), False),
    "a shared folder": (ME, allows(ME) + allows(USERS, MODIFY), False),
    "no list of rights": (ME, None, False),
    **{f"another has {right:#x}": (ME, allows(ME) + allows(OTHER, hex(right)), False) for right in WRITING},
}


def sid(text):
    authority, *parts = map(int, text.split("-")[2:])
    return struct.pack(">BBHI", 1, len(parts), 0, authority) + b"".join(part.to_bytes(4, "little") for part in parts)


def packed(owner, rights):
    """As section 2.4.6 of Microsoft's MS-DTYP lays it out. `X` is an entry with a condition."""
    entries = [
        struct.pack("<BBHI", {"A": 0, "D": 1, "X": 9}[kind], 8 * bool(flags), 8 + len(sid(who)), int(mask, 16))
        + sid(who)
        for kind, flags, mask, who in re.findall(r"\((\w);(\w*);(\w+);;;(.*?)\)", rights or "")
    ]
    listing = struct.pack("<BBHHH", 2, 0, 8 + sum(map(len, entries)), len(entries), 0) + b"".join(entries)
    header = struct.pack("<BBH4I", 1, 0, 0x8004, 20, 0, 0, 20 + len(sid(owner)) if rights else 0)
    return header + sid(owner) + listing


@pytest.mark.parametrize("owner, rights, expected", CASES.values(), ids=CASES)
def test_only_the_user_and_the_masters_may_own_or_write(owner, rights, expected):
    assert is_only_for(sid(ME), packed(owner, rights)) is expected
    if os.name == "nt":
        assert is_only_for(sid(ME), security_of(f"O:{owner}" + (f"D:{rights}" if rights else ""))) is expected


def test_an_entry_of_an_unknown_kind_is_not_trusted():
    assert not is_only_for(sid(ME), packed(ME, f"(X;;{ALL};;;{ME})"))
