"""No state of the folder of compiled code gives a wrong number or a crash."""

import json
import mmap
import os
import shutil
import signal
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int64
from pathlib import Path

import numba
import numpy as np
import pytest

import fastobj_kernels
from fastobj_kernels.runtime import code_cache, compiler, fingerprint, object_code
from fastobj_kernels.runtime.memory import integers_at
from fastobj_kernels.scalar import inlined
from tests.helpers import ROOT
from tests.helpers.problems import OPTIONAL, run_python
from tests.helpers.rights import be_another_user, let_write

pytestmark = [pytest.mark.any_xgboost, pytest.mark.platform]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="Windows has no such thing")

SIGNATURE = compiler.signature_of_integers(1)
FACTOR = 3


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("FASTOBJ_NO_CACHE", raising=False)
    monkeypatch.setenv("FASTOBJ_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def adding(constant):
    return lambda x: x + constant


def result_of(function):
    """Its value at 10, and whether it came from the cache."""
    compiled = compiler.compile_function(SIGNATURE, function)
    return CFUNCTYPE(c_int64, c_int64)(compiled.address)(10), not hasattr(compiled.owner, "native_name")


def test_a_function_is_found_again_by_all_that_it_refers_to(folder, monkeypatch):
    def through(helper):
        return lambda x: helper(x)

    functions = [adding(1), adding(2), lambda x: x + 3, lambda x: x - 3, lambda x: x * FACTOR]
    functions += [through(inlined(adding(5))), through(inlined(adding(6))), through(inlined(lambda x, k=7: x + k))]
    values = [11, 12, 13, 7, 30, 15, 16, 17]
    assert [*map(result_of, functions)] == [(value, False) for value in values]
    assert [*map(result_of, functions)] == [(value, True) for value in values]
    monkeypatch.setitem(globals(), "FACTOR", 4)
    assert result_of(functions[4]) == (40, False)
    assert os.name != "posix" or folder.stat().st_mode & 0o777 == 0o700


def test_numbers_that_compare_equal_have_keys_of_their_own():
    numbers = [0, False, 0.0, -0.0, np.float32(0), np.float64(0), np.int32(0), (0,), "0"]
    assert len({fingerprint.key_of(adding(number)) for number in numbers} - {None}) == len(numbers)


def test_what_another_process_could_not_run_or_recognise_is_not_kept(folder):
    table, settings = np.arange(20), types.ModuleType("settings")
    settings.size = 5

    def raising(x):
        if x < 0:
            raise ValueError("negative")
        return x

    functions = [lambda x: table[x], lambda x: x + settings.size, raising, lambda x: np.arange(x).sum()]
    assert [*map(result_of, functions)] == [(10, False), (15, False), (10, False), (45, False)]
    assert not list(folder.glob("*"))


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "empty": lambda path, other: path.write_bytes(b""),
    "cut": lambda path, other: path.write_bytes(path.read_bytes()[:-100]),
    "longer": lambda path, other: path.write_bytes(path.read_bytes() + b"\0"),
    "zeros": lambda path, other: path.write_bytes(bytes(path.stat().st_size)),
    **{f"bit {at}": lambda path, other, at=at: flip(path, at) for at in (0, 40, 400, -1)},
    "swapped": lambda path, other: shutil.copy(other, path),
    "too large": lambda path, other: os.truncate(path, code_cache.MOST_BYTES + 1),
    "open to others": lambda path, other: let_write("others", path),
}
if os.name == "posix":
    DAMAGE |= {
        "a link": lambda path, other: (path.unlink(), path.symlink_to(other)),
        "a pipe": lambda path, other: (path.unlink(), os.mkfifo(path)),
        "huge": lambda path, other: os.truncate(path, 2**40),
    }


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(damage, folder):
    result_of(adding(1))
    (path,) = folder.iterdir()
    result_of(adding(2))
    DAMAGE[damage](path, *{*folder.iterdir()} - {path})
    assert [result_of(adding(1)), result_of(adding(1))] == [(11, False), (11, True)]


def test_code_that_will_not_link_is_compiled_again(folder):
    result_of(adding(1))
    key = next(folder.iterdir()).stem
    code_cache.write(
        str(folder), key, b'["no such function", [], 0]\n' + code_cache.read(str(folder), key).partition(b"\n")[2]
    )
    assert result_of(adding(1)) == (11, False)


@pytest.mark.parametrize("fault", [pytest.param("the group", marks=needs_posix), "others", "another's", "turned off"])
def test_a_folder_that_is_not_the_users_alone_is_neither_read_nor_written(fault, folder, monkeypatch):
    result_of(adding(1))
    before = list(folder.iterdir())
    if fault == "another's":
        be_another_user(folder, monkeypatch)
    elif fault == "turned off":
        monkeypatch.setenv("FASTOBJ_NO_CACHE", "1")
    else:
        let_write(fault, folder)
    assert [result_of(adding(1)), result_of(adding(2))] == [(11, False), (12, False)]
    assert list(folder.iterdir()) == before


@pytest.mark.parametrize("place", ["a file", "under a file", "a file's name taken by a folder"])
def test_a_place_that_cannot_be_written_means_compiling(place, folder, monkeypatch):
    if place == "a file's name taken by a folder":
        folder.mkdir(0o700)
        (folder / f"{fingerprint.key_of(SIGNATURE, adding(1), {})}.loop").mkdir(0o700)
    else:
        folder.touch()
        monkeypatch.setenv("FASTOBJ_CACHE_DIR", str(folder if place == "a file" else folder / "below"))
    assert [result_of(adding(1)), result_of(adding(1))] == [(11, False)] * 2


@needs_posix
def test_a_full_disk_leaves_nothing_behind(folder):
    """The limit on a file's size makes a real write fail half way."""
    import resource

    result_of(adding(0))
    before, limits, handler = (
        list(folder.iterdir()),
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.getsignal(signal.SIGXFSZ),
    )
    content = code_cache.read(str(folder), before[0].stem)
    try:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
        code_cache.write(str(folder), "a" * 64, content)
        code_cache.write(str(folder), before[0].stem, content)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(folder.iterdir()) == before and result_of(adding(0)) == (10, True)


def test_the_least_recently_used_go_first_and_nobody_elses_files(folder, monkeypatch):
    monkeypatch.setattr(code_cache, "MOST_BYTES", 3 * 4096)
    keys = [str(digit) * 64 for digit in range(5)]
    for age, key in enumerate(keys[:3]):
        code_cache.write(str(folder), key, b"code")
        os.utime(folder / f"{key}.loop", (age + 1, age + 1))
    for name in ("notes.loop", f"{keys[4]}.loop.{'0' * 16}.draft"):
        (folder / name).write_text("old")
        os.utime(folder / name, (0, 0))
    assert code_cache.read(str(folder), keys[0]) == b"code"
    code_cache.write(str(folder), keys[3], b"code")
    assert {path.stem for path in folder.iterdir()} == {keys[0], keys[2], keys[3], "notes"}


@pytest.fixture
def no_chosen_folder(monkeypatch):
    for name in ("FASTOBJ_CACHE_DIR", "FASTOBJ_NO_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)


def test_lies_in_the_users_cache_folder_by_default(no_chosen_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    if sys.platform == "win32":
        expected = Path(os.environ["LOCALAPPDATA"], "fastobj", "Cache")
    else:
        expected = tmp_path / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "fastobj"
    assert Path(code_cache.location()) == expected


@needs_posix
@pytest.mark.parametrize("chosen", ["", "~/cache"])
def test_a_user_with_no_home_compiles(chosen, no_chosen_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTOBJ_CACHE_DIR", chosen)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert [result_of(adding(1)), result_of(adding(1))] == [(11, False)] * 2 and not list(tmp_path.iterdir())


def test_a_processor_whose_features_llvm_cannot_list_has_a_cache(folder, monkeypatch):
    """As Apple's."""

    def unknown():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", unknown)
    monkeypatch.setattr(fingerprint, "_toolchain", fingerprint._toolchain.__wrapped__)
    assert [result_of(adding(1)), result_of(adding(1))] == [(11, False), (11, True)]


def _with_constants_and_a_callee(address):
    """Its code refers to constants of its own, and to the C library's `memset`."""
    for index in range(integers_at(address)[0]):
        integers_at(address)[2 + index] = 0
    return int(1.2345 * integers_at(address)[0] + 1.8765 * integers_at(address)[1])


@needs_posix
def test_code_loads_beside_gigabytes_of_data(folder):
    """Arm's code reaches its data only within 4 GB. The holes invite a linker to put them on either side of 5 GB."""
    compiler.compile_function(SIGNATURE, _with_constants_and_a_callee)
    stored, kept = code_cache.read(str(folder), next(folder.iterdir()).stem), []
    for _ in range(200):
        hole, data = (mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0) for size in (mmap.PAGESIZE, 5 * 2**30))
        hole.close()
        address, _, owner = object_code.loaded(stored)
        kept += [data, owner]
        numbers = np.array([100, 5, *[7] * 100])
        assert CFUNCTYPE(c_int64, c_int64)(address)(numbers.ctypes.data) == 132 and not numbers[2:].any()


def test_numbas_switch_is_left_to_the_users_own_functions(folder):
    code = """
        import numba, numpy as np, fastobj
        from fastobj._passes import threads

        threads.TEAM_WORK = threads.POOL_WORK = 0
        y, own = np.arange(100_000) % 2, lambda: 1
        print(fastobj.Huber(n_threads=2).value(y, y + 1), fastobj.metrics.AUC()(y, y), numba.njit(own) is own)
    """
    assert run_python(code, without=OPTIONAL, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == "0.5 1.0 True\n"


def test_many_processes_write_read_and_trim_at_once(folder):
    code = """
        import sys
        from fastobj_kernels.runtime import code_cache
        code_cache.MOST_BYTES, hits = 300_000, 0
        for turn in range(400):
            key = str(turn % 7) * 64
            code_cache.write(sys.argv[1], key, key.encode() * 1000)
            found = code_cache.read(sys.argv[1], key)
            assert found in (None, key.encode() * 1000)
            hits += found is not None
        print(hits)
    """
    with ThreadPoolExecutor(4) as pool:
        assert min(map(int, pool.map(lambda _: run_python(code, folder), range(4)))) > 100
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 300_000 and not list(folder.glob("*.draft"))


@pytest.mark.parametrize("part", ["Python", "NumPy", "llvmlite", "Numba", "a setting", "the CPU", "its features"])
def test_the_key_changes_with_the_toolchain(part, monkeypatch):
    from llvmlite import binding

    before = fingerprint._toolchain.__wrapped__()
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(numba.config.NUMBA_NUM_THREADS))
    assert fingerprint._toolchain.__wrapped__() == before
    others = binding.FeatureMap(another=True)
    if part == "a setting":
        monkeypatch.setenv("NUMBA_CPU_NAME", "another")
    else:
        monkeypatch.setattr(*{
            "Python": ("sys.version", "4"),
            "NumPy": ("numpy.__version__", "9"),
            "llvmlite": ("llvmlite.__version__", "9"),
            "Numba": (fingerprint, "_numba_version", lambda: b"9"),
            "the CPU": (binding, "get_host_cpu_name", lambda: "another"),
            "its features": (binding, "get_host_cpu_features", lambda: others),
        }[part])  # fmt: skip
    assert fingerprint._toolchain.__wrapped__() != before
    assert numba.__version__.encode() in fingerprint._numba_version() or part == "Numba"


def test_an_edit_of_the_kernels_is_seen_even_under_a_running_process(folder, tmp_path):
    """The edit is of a constant in another module than the formula's, and keeps the file's size."""
    shutil.copytree(Path(fastobj_kernels.__file__).parent, tmp_path / "fastobj_kernels")
    code = """
        import pathlib, sys
        import fastobj, fastobj_kernels
        assert fastobj_kernels.__file__.startswith(sys.argv[1])
        if len(sys.argv) > 2:
            path = pathlib.Path(sys.argv[1], "fastobj_kernels", "scalar.py")
            path.write_bytes(path.read_bytes().replace(b"(0, 0.5, 1, 2)", b"(0, 0.7, 1, 2)"))
        print(round(fastobj.SquaredError().value([0], [1]), 3), "numba" in sys.modules)
    """

    def run(*arguments):
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        return run_python(code, tmp_path, *arguments, without=OPTIONAL, cwd=tmp_path, env=environment).strip()

    assert [run(), run(), run("edit"), run()] == ["0.5 True", "0.5 False", "0.5 True", "0.7 True"]


TRAINING = """
    import hashlib, sys
    import numpy as np, xgboost as xgb, fastobj
    X = np.random.default_rng(0).normal(size=(500, 3))
    dtrain, log, cost = xgb.DMatrix(X, X[:, 0] > X[:, 1] ** 2), {}, float(sys.argv[1])
    loss = fastobj.custom_loss(lambda y, margin: np.where(margin > y, cost, 1) * (margin - y) ** 2)()
    model = xgb.train({}, dtrain, 5, [(dtrain, "t")], obj=loss, custom_metric=fastobj.metrics.AUC(), evals_result=log,
                      verbose_eval=False)
    print(hashlib.sha256(model.save_raw() + repr(log).encode()).hexdigest(), "numba" in sys.modules)
"""


def test_processes_that_start_cold_together_leave_the_next_the_same_bits_with_no_numba(folder):
    def run(cost):
        return run_python(TRAINING, cost, without=OPTIONAL).split()

    with ThreadPoolExecutor(2) as pool:
        (digest, compiled), (twin, _) = pool.map(run, [3, 3])
    assert compiled == "True" and twin == digest and run(3) == [digest, "False"] and run(4)[0] != digest


EVERY_CALL = """
    import hashlib, json, sys
    import numpy as np
    from benches import kernel_times
    from tests.helpers.calls import CALLS

    digests = {}
    with kernel_times.stopwatch() as seconds:
        for name, make in CALLS.items():
            call = make(kernel_times.N_ROWS)
            call()
            parts = result if isinstance(result := call(), tuple) else [result]
            digests[name] = hashlib.sha256(b"".join(np.array(part).tobytes() for part in parts)).hexdigest()
    names = kernel_times.names_of_loops()
    print(json.dumps([digests, sorted(kernel_times.kernels_in_source() - {names[loop] for loop in seconds})]))
"""


def test_every_kernel_is_kept_and_is_among_the_gates_calls(monkeypatch):
    monkeypatch.delenv("FASTOBJ_NO_CACHE", raising=False)
    digests, never_run = json.loads(run_python(EVERY_CALL, cwd=ROOT))
    assert len(digests) > 150 and never_run == []
    assert json.loads(run_python(EVERY_CALL + "    assert 'numba' not in sys.modules", cwd=ROOT))[0] == digests
