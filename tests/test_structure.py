"""The rules of the layout, as `docs/contributing/architecture.md` gives them.

Each rule lists its breaches in some sources. It must find none in ours, and must find each fault that is planted there.
"""

import ast
import graphlib
import importlib.util
import re
from collections import Counter
from functools import cache

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.any_xgboost

PAGE = (ROOT / "docs/contributing/architecture.md").read_text(encoding="utf-8")
# By module. A package is `package.__init__`.
SOURCES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts): path.read_text(encoding="utf-8")
    for package in (ROOT / "fastobj", ROOT / "kernels/fastobj_kernels")
    for path in package.rglob("*.py")
}


def rooms_in(table, package):
    """Each room with those that it may import, as the names of modules."""
    rows = re.findall(r"^\| `(.*?)(?:/|\.py)` \|.*\|(.*)\|$", table, re.MULTILINE)
    return {
        f"{package}.{room}".replace("/", "."): {
            f"{package}.{one}".replace("/", ".") for one in re.findall("`(.*?)`", listed)
        }
        for room, listed in rows
    }


_, OF_KERNELS, OF_FASTOBJ = PAGE.partition("\n## Descriptions")[0].split("| Room | Job | May import |")
KERNEL_ROOMS = rooms_in(OF_KERNELS, "fastobj_kernels")
ROOMS = KERNEL_ROOMS | {room: listed | {*KERNEL_ROOMS} for room, listed in rooms_in(OF_FASTOBJ, "fastobj").items()}


def room_of(module):
    return max((room for room in ROOMS if f"{module}.".startswith(f"{room}.")), key=len, default=None)


@cache
def nodes_in(source):
    return list(ast.walk(ast.parse(source)))


def imports_in(sources):
    """A module, what it imports, and the name that it takes from there. Those inside a function count too."""
    for module, source in sources.items():
        for node in nodes_in(source):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name, "") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                home = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                for name in (alias.name for alias in node.names):
                    is_module = f"{home}.{name}" in sources or f"{home}.{name}.__init__" in sources
                    yield (module, f"{home}.{name}", "") if is_module else (module, home, name)


def classes_in(sources):
    return [
        (module, node)
        for module, source in sources.items()
        for node in nodes_in(source)
        if isinstance(node, ast.ClassDef)
    ]


def names_in(*nodes):
    return {getattr(part, "id", None) or getattr(part, "attr", None) for node in nodes for part in ast.walk(node)}


def with_subclasses(sources, *names):
    found = {*names, *(node.name for _, node in classes_in(sources) if names_in(*node.bases) & {*names})}
    return found if found == {*names} else with_subclasses(sources, *found)


def modules_in_no_room(sources):
    return [module for module in sources if not room_of(module) and module.partition(".")[2] != "__init__"]


def forbidden_imports(sources):
    return [
        (module, other)
        for module, other, _ in imports_in(sources)
        if other.startswith("fastobj") and (room := room_of(module)) and room_of(other) not in {room, *ROOMS[room]}
    ]


def import_cycles(sources):
    sorter = graphlib.TopologicalSorter()
    for module, other, _ in imports_in(sources):
        sorter.add(module.removesuffix(".__init__"), other)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def private_imports(sources):
    return [found for found in imports_in(sources) if found[1].startswith("fastobj") and found[2].startswith("_")]


def libraries_below_the_adapters(sources):
    """The sums across workers are XGBoost's own, so they are excepted."""
    below = list(ROOMS)[: list(ROOMS).index("fastobj._adapters")]
    return [
        (module, other)
        for module, other, _ in imports_in(sources)
        if room_of(module) in below and re.match("xgboost|lightgbm", other) and module != "fastobj._data.cluster"
    ]


HOMES = {
    r"""["'](reg|count|binary|multi|rank|survival):""": "xgboost.carriers",
    r"(xgboost|xgb)\.__version__|import .*__version__": "xgboost.versions",
    r"\b_LIB\b": "xgboost.internals lightgbm.internals",
    r"\.__class__ = ": "xgboost.patches lightgbm.checkpoints spark.models",
    r"noqa: SLF001": "xgboost.patches",
    r"\bf_locals\b": "caller",
}


def particulars_away_from_home(sources):
    """The ranker's default objective is XGBoost's, and so stands in its signature."""
    return [
        (module, found[0])
        for module, source in sources.items()
        for pattern, homes in HOMES.items()
        if (found := re.search(pattern, source.replace('objective: Any = "rank:ndcg"', "")))
        and module not in [f"fastobj._adapters.{home}" for home in homes.split()]
    ]


def questions_about_a_class(sources):
    """Of a kind, a link, a rule for outputs or a shift."""
    hidden = with_subclasses(sources, "Kind", "Link", "Outputs", "Shift", "UnseenRows", "ScaleRule")
    return [
        (module, ast.unparse(node))
        for module, source in sources.items()
        for node in nodes_in(source)
        if isinstance(node, ast.Call | ast.Compare | ast.MatchClass)
        and (isinstance(node, ast.MatchClass) or re.match(r"(isinstance|issubclass|type|cast)\(", ast.unparse(node)))
        and names_in(node) & hidden
    ]


def kinds_not_alone_in_their_module(sources):
    homes = Counter(module for module, node in classes_in(sources) if "Kind" in names_in(*node.bases))
    wanted = Counter(module for module in sources if re.match(r"fastobj\.(_kinds\.[a-z]|_across\.kind$)", module))
    return list((homes - wanted) + (wanted - homes))


def namesakes(sources):
    public = {("fastobj.distributions._continuous", "Gamma"), ("fastobj.distributions._counts", "NegativeBinomial")}
    counts = Counter(node.name for module, node in classes_in(sources) if (module, node.name) not in public)
    return [name for name, count in counts.items() if count > 1]


def crowded_folders(sources):
    others = [path.parent for top in ("tests", "benches", "docs") for path in (ROOT / top).rglob("*.py")]
    counts = Counter([*others, *(module.rpartition(".")[0] for module in sources)])
    return [folder for folder, count in counts.items() if count > 20]


# For each rule, code that breaks it, by the module that it is added to.
FAULTS = {
    modules_in_no_room: [{"fastobj._misc.tools": ""}],
    forbidden_imports: [
        {"fastobj._model.links": "from .._passes.threads import run_once"},
        {"fastobj._fitting.starts": "def late():\n    from .._kinds import elementwise"},
        {"fastobj._adapters.settings": "from .xgboost import carriers"},
        {"fastobj._adapters.lightgbm.driver": "import fastobj._adapters.xgboost.driver"},
        {"fastobj._training.training": "from .._adapters import notes"},
        {"fastobj._adapters.scoring": "from .._kinds.classes import Classes"},
        {"fastobj._data.rows": "from fastobj import Huber"},
        {"fastobj_kernels.loops.joint": "from fastobj._data import rows"},
    ],
    import_cycles: [{"fastobj._passes.threads": "from . import sweep"}],
    private_imports: [{"fastobj._kinds.classes": "from .._fitting.starts import _LARGEST_LOG"}],
    libraries_below_the_adapters: [
        {"fastobj._losses.base": "from xgboost.core import DMatrix"},
        {"fastobj._training.training": "import lightgbm"},
    ],
    particulars_away_from_home: [
        {"fastobj._adapters.xgboost.driver": "NAME = f'rank:{1}'"},
        {"fastobj._losses.deviance": 'NAME = "count:poisson"'},
        {"fastobj._adapters.xgboost.team": "from xgboost import __version__"},
        {"fastobj._adapters.xgboost.team": "xgboost.core._LIB.omp_get_max_threads()"},
        {"fastobj._adapters.xgboost.driver": "booster.__class__ = xgboost.Booster"},
        {"fastobj._adapters.xgboost.driver": "booster._reset()  # noqa: SLF001"},
        {"fastobj._adapters.xgboost.drop_in": "inspect.currentframe().f_back.f_locals"},
    ],
    questions_about_a_class: [
        {"fastobj._adapters.scoring": "isinstance(link, links.OutputLinks | SortedLink)"},
        {"fastobj._losses.base": "assert isinstance(objective.kind, JointOutputs)"},
        {"fastobj._losses.base": "type(objective.outputs) is PerClass"},
        {"fastobj._losses.base": "match shift:\n    case SpreadShift(): pass"},
    ],
    kinds_not_alone_in_their_module: [
        {"fastobj._custom.softmax": "class Own(Kind): ..."},
        {"fastobj._kinds.tools": ""},
    ],
    namesakes: [{"fastobj._fitting.scales": "class Plan: ..."}],
    crowded_folders: [{f"fastobj._passes.more{number}": "" for number in range(20)}],
}


@pytest.mark.parametrize("breaches", FAULTS, ids=lambda rule: rule.__name__)
def test_there_are_no(breaches):
    assert breaches(SOURCES) == []
    for fault in FAULTS[breaches]:
        assert breaches(SOURCES | {module: f"{SOURCES.get(module, '')}\n{code}" for module, code in fault.items()}), (
            fault
        )


def test_no_exception_to_a_rule_is_stale():
    pairs = [(pattern, home) for pattern, homes in HOMES.items() for home in homes.split()]
    assert [home for pattern, home in pairs if not re.search(pattern, SOURCES[f"fastobj._adapters.{home}"])] == []
    assert libraries_below_the_adapters({"fastobj._data.rows": SOURCES["fastobj._data.cluster"]})


def test_the_table_lists_real_rooms_and_their_imports_point_down():
    assert set(ROOMS) == {*map(room_of, SOURCES)} - {None}
    for place, (room, listed) in enumerate(ROOMS.items()):
        assert listed <= set(list(ROOMS)[:place]), room


def test_the_table_names_every_kind():
    kinds = {node.name for _, node in classes_in(SOURCES) if "Kind" in names_in(*node.bases)}
    assert kinds == set(
        re.findall(r"^\| `(\w+)`", PAGE.partition("\n| Kind | Serves")[2].partition("\n\n")[0], re.MULTILINE)
    )


def test_the_folders_of_the_tests_are_those_of_the_source():
    folders = {path.parent.relative_to(ROOT / "tests").parts for path in ROOT.glob("tests/*/**/test_*.py")}
    rooms = {tuple(part.lstrip("_") for part in room.split(".")[1:]) for room in ROOMS if room not in KERNEL_ROOMS}
    assert folders - rooms == {("kernels",)}
