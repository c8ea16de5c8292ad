"""The rules of the layout, as `docs/architecture.md` gives them."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

from fastobj import _released

pytestmark = pytest.mark.any_xgboost

ROOT = Path(__file__).parent.parent
# From the bottom up. A module may import from its own package, and from any that comes before it.
LAYERS = [
    "fastobj_kernels.deferred", "fastobj_kernels.math", "fastobj_kernels.scalar", "fastobj_kernels.formulas",
    "fastobj_kernels.runtime", "fastobj_kernels.loops", "fastobj_kernels.ordered", "fastobj._data", "fastobj._core",
    "fastobj._graph", "fastobj.metrics", "fastobj._losses", "fastobj.distributions", "fastobj._custom",
    "fastobj._dicts", "fastobj._adapters", "fastobj._jit", "fastobj._checking", "fastobj.dask",
    "fastobj.lightgbm", "fastobj.spark", "fastobj._released",
]  # fmt: skip
FILES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for package in (ROOT / "fastobj", ROOT / "kernels/fastobj_kernels")
    for path in package.rglob("*.py")
}


def imports_of(module):
    """Every import, also inside a function or for type checking alone, and the private names among them."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    modules, private = set(), []
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in (alias.name for alias in node.names):
                is_module = f"{source}.{name}" in FILES
                modules.add(f"{source}.{name}" if is_module else source)
                private += [name] if name.startswith("_") and source in FILES and not is_module else []
    return modules, private


IMPORTS = {module: imports_of(module)[0] for module in FILES}


def layer_of(module):
    return LAYERS.index(".".join(module.split(".")[:2]))


def test_imports_have_no_cycle_and_point_down():
    ours = {module: imported & FILES.keys() for module, imported in IMPORTS.items()}
    graphlib.TopologicalSorter(ours).prepare()
    pairs = [(module, other) for module, imported in ours.items() if "." in module for other in imported]
    assert len(pairs) > 200
    assert [(module, other) for module, other in pairs if layer_of(other) > layer_of(module)] == []


def test_no_module_imports_anothers_private_name():
    assert [(module, name) for module in FILES for name in imports_of(module)[1]] == []


def test_only_the_cluster_imports_a_library_below_the_adapters():
    below = [module for module in FILES if "." in module and layer_of(module) < LAYERS.index("fastobj._adapters")]
    libraries = {"xgboost", "lightgbm"}
    users = [module for module in below if libraries & {name.partition(".")[0] for name in IMPORTS[module]}]
    assert users == ["fastobj._data.cluster"]


@pytest.mark.parametrize(
    "pattern, home",
    [
        (r"\"(reg|count|binary|multi|survival):\w+\"", "carriers"),
        (r"xgboost\.__version__", "versions"),
        (r"\b_LIB\b", "c_api"),
        (r"\.__class__ = |noqa: SLF001", "patches"),
    ],
)
def test_what_is_particular_to_xgboost_has_one_home(pattern, home):
    found = [module for module, path in FILES.items() if re.search(pattern, path.read_text(encoding="utf-8"))]
    assert found == [f"fastobj._adapters.xgboost.{home}"]


def test_the_docs_list_every_stored_path():
    named = {
        name.decode()
        for path in ROOT.glob("tests/stored/**/*.pickle")
        for name in re.findall(rb"fastobj\._(?!losses)[a-z_.]+", path.read_bytes())
    }
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    assert len(named) > 5
    assert [path for path in sorted(named | _released.MOVED.keys()) if f"`{path}" not in page] == []
