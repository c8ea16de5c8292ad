"""A compiled function as bytes, and back. Loading takes llvmlite alone.

The bytes are a line of JSON, and then the very object file that Numba runs, so every process gets the same bits.
"""

import ctypes
import json
import re
from functools import cache
from typing import Any

from ..deferred import LateModule

_llvm = LateModule("llvmlite.binding")

# A function or variable that the code takes from its process.
_OUTSIDE_SYMBOL = re.compile(r'^declare [^@\n]*@"?(?!"?llvm\.)([^"(]+)|^@"?([^"\s]+)"? = extern', re.MULTILINE)
# Numba wraps the function in one that has C's calling convention, and that reports any exception.
_WRAPPER = re.compile(r'^define [^@\n]*@"?cfunc\..*?^}', re.MULTILINE | re.DOTALL)
_RAISING = re.compile(r"^ +ret i32 (?!0$)", re.MULTILINE)


def _unreached_symbols(llvm_code: str) -> list[str] | None:
    """The outside symbols, if only the wrapper names them and nothing can raise. None if the code does need one.

    LLVM does not always notice that it could drop them.
    """
    names = ["".join(groups) for groups in _OUTSIDE_SYMBOL.findall(llvm_code)]
    rest = _WRAPPER.sub("", llvm_code)
    is_needed = any(len(re.findall(rf'@"?{re.escape(name)}(?![\w.$])', rest)) > 1 for name in names)
    has_addresses = "numba.dynamic.globals" in llvm_code
    return None if is_needed or has_addresses or (names and _RAISING.search(rest)) else names


def stored_form(built: Any, llvm_code: str, vector_operations: int) -> bytes | None:
    """The bytes to store of a `numba.cfunc`. None if it could not run without Numba."""
    unreached = _unreached_symbols(llvm_code)
    if unreached is None:
        return None
    _, _, (object_file, _) = built._library.serialize_using_object_code()
    return json.dumps([built.native_name, unreached, vector_operations]).encode() + b"\n" + object_file


@cache
def _target() -> Any:
    _llvm.initialize_native_target()
    _llvm.initialize_native_asmprinter()
    return _llvm.Target.from_triple(_llvm.get_process_triple())


def _linker(unreached: list[str]) -> Any:
    """The linker that Numba itself uses. On Arm it keeps a function's code and data in one mapping.

    llvmlite's newer one maps them apart, and aborts the process if Arm's code lands over 4 GB from its data.
    """
    symbols = _llvm.parse_assembly("".join(f'@"{name}" = external global i8\n' for name in unreached))
    linker = _llvm.create_mcjit_compiler(symbols, _target().create_target_machine(jit=True))
    never_called = ctypes.cast(ctypes.pythonapi.Py_FatalError, ctypes.c_void_p).value
    for symbol in symbols.global_variables:  # it wants an address for each
        linker.add_global_mapping(symbol, never_called)
    return linker


def loaded(stored: bytes) -> tuple[int, int, Any] | None:
    """The function's address, its count of vector operations, and what keeps it in memory. None if it is not there.

    Each has a linker of its own, because Numba gives one name to different functions in different processes.
    """
    header, _, object_file = stored.partition(b"\n")
    name, unreached, vector_operations = json.loads(header)
    linker = _linker(unreached)
    linker.add_object_file(_llvm.ObjectFileRef.from_data(object_file))
    linker.finalize_object()
    address = linker.get_function_address(name)
    return (address, vector_operations, linker) if address else None
