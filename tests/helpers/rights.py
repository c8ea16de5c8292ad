"""Who may write to a file, on any system."""

import ctypes
import os

from fastobj_kernels.runtime import windows_rights

_MODES = {"the group": 0o070, "others": 0o1007}


def security_of(text):
    """Windows' own binary form of a security descriptor."""
    address, size = ctypes.c_void_p(), ctypes.c_uint32()
    convert = ctypes.windll.advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert(text, 1, ctypes.byref(address), ctypes.byref(size))
    return ctypes.string_at(address, size.value)


def let_write(who, path):
    if os.name == "posix":
        path.chmod(path.stat().st_mode | _MODES[who])
    else:
        security, only_its_rights = security_of("D:(A;;FA;;;WD)"), 4  # all rights, for everyone
        assert ctypes.windll.advapi32.SetFileSecurityW(str(path), only_its_rights, security)


def be_another_user(path, monkeypatch):
    if os.name == "posix":
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    else:  # an administrator's files may belong to that group
        monkeypatch.setattr(windows_rights, "_user", lambda: windows_rights._sid(5, 21, 1, 2, 3, 4))
        monkeypatch.setattr(windows_rights, "_MASTERS", ())
