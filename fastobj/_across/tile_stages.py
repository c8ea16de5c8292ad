"""One pass over the rows, as stages that each tile of them goes through.

What is the same for all rows of a group is computed once for the group, and only then handed to its rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from fastobj_kernels.across.programs import PairProgram, RowProgram, on_pairs, on_rows
from fastobj_kernels.runtime.compiler import Compiled

from .._graph.algebra import ZERO
from .._graph.nodes import Node, topological_order
from .._graph.programs import program, widened
from . import crossings
from .unrolling import SCORES

# Of one compiled loop, whose time to compile grows faster than its length.
_MOST_NODES = 160


@dataclass(eq=False)
class Plane:
    """One value for each row of a tile, or for each of its groups."""

    dtype: str = "float64"
    of_groups: bool = False
    # Among a worker's planes. Those that are not in use together share one.
    position: int = 0


class TileStage(NamedTuple):
    """What is done to a tile.

    | kind | does |
    |---|---|
    | rows, groups, pairs | a program on each |
    | sum, max | reduces a plane to a group plane |
    | size | writes a group plane |
    | expand | gives each row its group's value |
    | forwards, backwards | a running sum |
    """

    kind: str
    inputs: list[Plane]
    outputs: list[Plane]
    # Of a program: its compiled step, and the places among the pass's own of its numbers and its sums.
    compiled: Callable[[], Compiled] | None = None
    numbers: Sequence[int] = ()
    sums: Sequence[int] = ()
    # Of a crossing but for pairs: its level, from 1 up, and whether it is the same whatever the scores are.
    level: int = 0
    is_fixed: bool = False


class Epilogue(NamedTuple):
    """More to write and to sum once a tile's results are there, while those are still in the cache.

    It has no crossings. So in it, a target may be one of the columns that only it reads.
    """

    # The cells that stand for what the pass itself writes, in that order.
    results: tuple[Node, ...] = ()
    written: tuple[Node, ...] = ()
    summed: tuple[Node, ...] = ()


NO_EPILOGUE = Epilogue()


@dataclass
class _Loop:
    """A program in the making. Later stages add what they read of it."""

    of_groups: bool
    inputs: dict[Node, Plane]
    written: list[tuple[Node, Plane]] = field(default_factory=list)
    summed: list[tuple[Node, int]] = field(default_factory=list)


_KINDS = {
    "group_sum": "sum", "group_max": "max", "group_size": "size", "group_cumsum": "forwards",
    "group_cumsum_backwards": "backwards",
}  # fmt: skip


class TilePass:
    """It writes some expressions to arrays of one dtype, and adds others up.

    `foreign` has the crossings that earlier passes have done, and `wide` names the arrays that it reads as float64.
    """

    def __init__(
        self,
        written: Sequence[Node],
        dtype: str,
        summed: Sequence[Node],
        foreign: set[Node],
        wide: frozenset[str],
        epilogue: Epilogue = NO_EPILOGUE,
    ) -> None:
        nodes = topological_order([*written, *summed, *epilogue.written, *epilogue.summed], foreign.__contains__)
        results = set(epilogue.results)
        self.fetched = {
            x: Plane("float32" if x.operation == "column" and x.value[0] not in wide else "float64")
            for x in nodes
            if (x.operation == "column" and x not in results) or (x in foreign and x.operation != "total")
        }
        self.stored, self.n_sums, self.n_operations = list[Plane](), 0, len(nodes)
        self.numbers = [x for x in nodes if x.operation in ("number", "parameter", "n_rows", "total")]
        self._sort_by_scope(nodes, foreign)
        self._planes, self._expanded, self._loop_of = dict(self.fetched), dict[Node, Plane](), dict[Node, _Loop]()
        self._planned: list[_Loop | TileStage] = []
        for level, crossed in enumerate(_by_level(nodes, foreign), 1):
            self._cross(crossed, level)
        self._add_results(written, dtype, summed)
        self._planes |= zip(epilogue.results, self.stored, strict=bool(epilogue.results))
        self._add_results(epilogue.written, dtype, epilogue.summed)
        self.stages = [self._built(one) if isinstance(one, _Loop) else one for one in self._planned]
        self.n_planes = self._share_planes()
        kinds = {stage.kind for stage in self.stages}
        self.has_pairs, self.has_running_sums = "pairs" in kinds, not kinds.isdisjoint(("forwards", "backwards"))

    def _add_results(self, written: Sequence[Node], dtype: str, summed: Sequence[Node]) -> None:
        loop_of = self._compute([*written, *summed], [*written, *summed])
        for x in written:
            self.stored.append(Plane(dtype))
            loop_of[x].written.append((x, self.stored[-1]))
        for place, x in enumerate(summed, self.n_sums):
            loop_of[x].summed += [] if x is ZERO else [(x, place)]
        self.n_sums += len(summed)

    def _sort_by_scope(self, nodes: Sequence[Node], foreign: set[Node]) -> None:
        """Nodes that are the same on every row are computed again in each program, outside its loop."""
        self._of_call, self._of_groups = set(self.numbers), set[Node]()
        for x in nodes:
            if x.operation == "column" or x in foreign:
                continue
            if crossings.is_crossing(x) or x.operation == "other":
                self._of_groups |= {x} if x.operation in crossings.SAME_IN_A_GROUP else set()
            elif self._of_call.issuperset(x.operands):
                self._of_call.add(x)
            elif all(operand in self._of_call or operand in self._of_groups for operand in x.operands):
                self._of_groups.add(x)

    def _plane_of(self, x: Node, *, of_groups: bool = False) -> Plane:
        if x not in self._planes:
            self._planes[x] = Plane(of_groups=x in self._of_groups)
            self._loop_of[x].written.append((x, self._planes[x]))
        if of_groups or x not in self._of_groups:
            return self._planes[x]
        if x not in self._expanded:
            self._expanded[x] = Plane()
            self._planned.append(TileStage("expand", [self._planes[x]], [self._expanded[x]]))
        return self._expanded[x]

    def _is_at_hand(self, x: Node) -> bool:
        return x in self._planes or x in self._loop_of or x in self._of_call

    def _add_loop(self, nodes: Sequence[Node], results: Sequence[Node], *, of_groups: bool) -> _Loop:
        read = dict.fromkeys([*(operand for x in nodes for operand in x.operands), *results])
        inputs = {x: self._plane_of(x, of_groups=of_groups) for x in read if x not in nodes and x not in self._of_call}
        self._planned.append(loop := _Loop(of_groups, inputs))
        self._loop_of |= dict.fromkeys(nodes, loop)
        return loop

    def _compute(self, wanted: Sequence[Node], results: Sequence[Node]) -> dict[Node, _Loop]:
        """Plan the loops for what is wanted. It gives a new loop over rows for each of `results`, to write it."""
        fresh = [x for x in topological_order(wanted, self._is_at_hand) if not self._is_at_hand(x)]
        for part in _parts([x for x in fresh if x in self._of_groups]):
            self._add_loop(part, (), of_groups=True)
        of_rows = _near_their_operands([x for x in fresh if x not in self._of_groups], wanted)
        others, parts = [x for x in dict.fromkeys(results) if x not in of_rows], _parts(of_rows)
        last = parts.pop() if parts and len(others) < _MOST_NODES else []
        for part in parts:
            self._add_loop(part, (), of_groups=False)
        loop_of: dict[Node, _Loop] = {}
        for copied in _parts(others) or [[]] * bool(last):
            loop_of |= dict.fromkeys(copied, self._add_loop(last, copied, of_groups=False))
            last = []
        return {x: loop_of.get(x) or self._loop_of[x] for x in results}

    def _cross(self, crossed: list[Node], level: int) -> None:
        """Pairs and running sums take only float64 planes, with rows to spare."""
        reductions = [x for x in crossed if x.operation in crossings.SAME_IN_A_GROUP]
        reads = {x: self._read_by(x) for x in crossed}
        strict = [y for x in crossed if x not in reductions for y in reads[x]]
        wanted = [y for own in reads.values() for y in own]
        copied = [y for y in wanted if y in self._of_call or (y in strict and y in self.fetched)]
        planes = {y: Plane() for y in copied}
        for y, loop in self._compute(wanted, copied).items():
            loop.written.append((y, planes[y]))
        planes |= {y: self._plane_of(y) for y in wanted if y not in planes}
        for x in crossed:
            self._planes[x] = Plane(of_groups=x in reductions)
            inputs, outputs = [planes[y] for y in reads[x]], [self._planes[x]]
            if x.operation in crossings.OF_PAIRS:
                self._planned.append(self._on_pairs(x, inputs, outputs))
            else:
                is_fixed = not any(y.operation == "column" and y.value[0] == SCORES for y in _all_under(x))
                self._planned.append(TileStage(_KINDS[x.operation], inputs, outputs, level=level, is_fixed=is_fixed))

    def _inputs_of_pairs(self, x: Node) -> tuple[list[Node], list[Node]]:
        """A row's own, and those of its partner."""
        inputs = [y for y in crossings.inputs_of_pairs(x.operands[0]) if y not in self._of_call]
        return [y for y in inputs if y.operation != "other"], [y for y in inputs if y.operation == "other"]

    def _read_by(self, x: Node) -> list[Node]:
        if x.operation not in crossings.OF_PAIRS:
            return [*x.operands]
        own, partners = self._inputs_of_pairs(x)
        return [*own, *(y.operands[0] for y in partners)]

    def _numbers_in(self, roots: Sequence[Node], inputs: Iterable[Node]) -> dict[Node, int]:
        ends = {*inputs, *self.numbers}
        used = set(topological_order(roots, ends.__contains__))
        return {x: place for place, x in enumerate(self.numbers) if x in used}

    def _on_pairs(self, x: Node, inputs: list[Plane], outputs: list[Plane]) -> TileStage:
        own, partners = self._inputs_of_pairs(x)
        numbers = self._numbers_in(x.operands, [*own, *partners])
        steps = widened(program(x.operands, [*own, *partners, *numbers]))
        code = PairProgram(steps, len(own), len(partners), len(numbers), x.operation.removeprefix("pair_"))
        return TileStage("pairs", inputs, outputs, cache(partial(on_pairs, code)), [*numbers.values()])

    def _built(self, loop: _Loop) -> TileStage:
        roots, inputs = [x for x, _ in (*loop.written, *loop.summed)], [*loop.inputs.values()]
        outputs, numbers = [plane for _, plane in loop.written], self._numbers_in(roots, loop.inputs)
        input_dtypes, output_dtypes = (tuple(plane.dtype for plane in planes) for planes in (inputs, outputs))
        code = RowProgram(widened(program(roots, [*loop.inputs, *numbers])), input_dtypes, len(numbers), output_dtypes)
        kind = "groups" if loop.of_groups else "rows"
        sums = [place for _, place in loop.summed]
        return TileStage(kind, inputs, outputs, cache(partial(on_rows, code)), [*numbers.values()], sums)

    def _share_planes(self) -> int:
        """Give each plane its position, and count those."""
        last_reader = {plane: place for place, stage in enumerate(self.stages) for plane in stage.inputs}
        last_reader |= dict.fromkeys(self.stored, len(self.stages))
        for position, plane in enumerate(self.fetched.values()):
            plane.position = position
        count, free = len(self.fetched), list[int]()
        for place, stage in enumerate(self.stages):
            for plane in stage.outputs:
                plane.position, count = (free.pop(), count) if free else (count, count + 1)
            free += [plane.position for plane in dict.fromkeys(stage.inputs) if last_reader[plane] == place]
        return count


def _near_their_operands(nodes: list[Node], roots: Sequence[Node]) -> list[Node]:
    """Another order for nodes that fill several loops. What later roots share with the first then needs no plane."""
    if len(nodes) <= _MOST_NODES or roots[0] not in nodes:
        return nodes
    places = {x: place for place, x in enumerate(nodes[: nodes.index(roots[0]) + 1])}
    for x in nodes[len(places) :]:
        places[x] = max((places[operand] for operand in x.operands if operand in places), default=0)
    return sorted(nodes, key=places.__getitem__)


def _parts(nodes: list[Node]) -> list[list[Node]]:
    return [nodes[first : first + _MOST_NODES] for first in range(0, len(nodes), _MOST_NODES)]


def _all_under(x: Node) -> list[Node]:
    """The nodes under x, with what its running sums are ordered by."""
    nodes = topological_order([x])
    keys = [y.value[-1] for y in nodes if y.operation in crossings.RUNNING_SUMS and y.value[-1]]
    return nodes + [y for key in keys for y in _all_under(key)]


def _by_level(nodes: Sequence[Node], foreign: set[Node]) -> list[list[Node]]:
    """The pass's own crossings. Those of one level do not wait for each other."""
    levels: dict[Node, int] = {}
    crossed = defaultdict(list)
    for x in nodes:
        levels[x] = 0 if x in foreign else max((levels[operand] for operand in x.operands), default=0)
        if crossings.is_crossing(x) and x not in foreign:
            levels[x] += 1
            crossed[levels[x]].append(x)
    return [crossed[level] for level in sorted(crossed)]
