"""Orders expressions of `rowwise` into passes over the rows, and each pass into stages on one tile.

A pass meets the rows along one axis, and does that axis's crossings within its tiles. Any other crossing comes from an
earlier pass: a total as a number, and the rest as an array.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from fastobj_kernels.coupled.programs import PairProgram, RowProgram, on_pairs, on_rows
from fastobj_kernels.coupled.reductions import MAX, SUM
from fastobj_kernels.runtime.compiler import Compiled

from . import rowwise
from .nodes import Node, topological_order
from .programs import program, widened

# Of one compiled loop, whose time to compile grows faster than its length.
_MOST_NODES = 160


class Axis(NamedTuple):
    """A grouping's `by`, and what a running sum orders the rows of a group by."""

    by: Any
    column: str | None = None
    is_descending: bool = False
    key: Node | None = None


def _axis_of(x: Node) -> Axis:
    return Axis(*x.value) if x.operation in rowwise.RUNNING_SUMS else Axis(x.value)


def _is_local(x: Node, axis: Axis | None) -> bool:
    """Only a running sum minds the order within a group."""
    if axis is None or x.operation == "total":
        return False
    return _axis_of(x) == axis if x.operation in rowwise.RUNNING_SUMS else x.value == axis.by


def _home_of(roots: Iterable[Node]) -> Axis | None:
    """The axis along which most of the work is. None if the rows may come in any order."""
    nodes = topological_order(roots, lambda x: x.operation == "total")
    axes = [_axis_of(x) for x in nodes if rowwise.is_crossing(x) and x.operation != "total"]
    if not axes:
        return None
    ((by, _),) = Counter(axis.by for axis in axes).most_common(1)
    return next((axis for axis in axes if axis.by == by and axis != Axis(by)), Axis(by))


def _foreign_to(axis: Axis | None, roots: Iterable[Node]) -> list[Node]:
    def is_foreign(x: Node) -> bool:
        return rowwise.is_crossing(x) and not _is_local(x, axis)

    return [x for x in topological_order(roots, is_foreign) if is_foreign(x)]


@dataclass(eq=False)
class Plane:
    """One value for each row of a tile."""

    dtype: str = "float64"
    # Among a worker's planes. Those that are not in use together share one.
    position: int = 0


class ProgramStage(NamedTuple):
    # Gives the compiled step.
    compiled: Callable[[], Compiled]
    inputs: list[Plane]
    numbers: list[Node]
    outputs: list[Plane]
    # The places among the pass's sums of those that it adds up.
    sums: list[int]


class GroupStage(NamedTuple):
    """Crossings that do not wait for each other. Each operation has one input and one output."""

    operations: list[str]
    inputs: list[Plane]
    outputs: list[Plane]


@dataclass
class _Loop:
    """A row program in the making."""

    nodes: list[Node]
    written: list[tuple[Node, Plane]] = field(default_factory=list)
    summed: list[tuple[Node, int]] = field(default_factory=list)


class Pass:
    """It writes some expressions to arrays, and adds others up."""

    def __init__(
        self, axis: Axis | None, written: Sequence[Node], dtype: str, summed: Sequence[Node], wide: frozenset[str]
    ) -> None:
        self.axis, self.n_sums, roots = axis, len(summed), [*written, *summed]
        foreign = set(_foreign_to(axis, roots))
        nodes = topological_order(roots, foreign.__contains__)
        # The cells, and the crossings of earlier passes, that it reads.
        self.fetched = {
            x: Plane("float32" if x.operation == "column" and x.value[0] not in wide else "float64")
            for x in nodes
            if x.operation == "column" or (x in foreign and x.operation != "total")
        }
        self.stored = [Plane(dtype) for _ in written]
        self.has_pairs = any(x.operation in rowwise.OF_PAIRS and x not in foreign for x in nodes)
        self.n_operations = len(nodes)
        self._planes, self._loop_of = dict(self.fetched), dict[Node, _Loop]()
        self._numbers = self._same_on_every_row(nodes)
        planned: list[_Loop | ProgramStage | GroupStage] = []
        for crossings in self._by_level(nodes, foreign):
            planned += self._crossing(crossings)
        loops = self._loops_for(roots)
        for x, plane in zip(written, self.stored, strict=True):
            self._among(loops, x).written.append((x, plane))
        for place, x in enumerate(summed):
            self._among(loops, x).summed.append((x, place))
        # A loop learns from later ones which of its values they read.
        built = [self._built(one) if isinstance(one, _Loop) else one for one in reversed(planned + loops)]
        self.stages = [stage for stage in reversed(built) if stage]
        self.n_planes = self._share_planes()

    def _same_on_every_row(self, nodes: Sequence[Node]) -> set[Node]:
        found: set[Node] = set()
        for x in nodes:
            is_derived = x not in self.fetched and not rowwise.is_crossing(x) and found.issuperset(x.operands)
            if is_derived or x.operation == "total":
                found.add(x)
        return found

    def _by_level(self, nodes: Sequence[Node], foreign: set[Node]) -> list[list[Node]]:
        levels: dict[Node, int] = {}
        crossings = defaultdict(list)
        for x in nodes:
            levels[x] = 0 if x in foreign else max((levels[operand] for operand in x.operands), default=0)
            if rowwise.is_crossing(x) and x not in foreign:
                levels[x] += 1
                crossings[levels[x]].append(x)
        return [crossings[level] for level in sorted(crossings)]

    def _is_at_hand(self, x: Node) -> bool:
        return x in self._planes or x in self._loop_of or x in self._numbers

    def _loops_for(self, wanted: Sequence[Node]) -> list[_Loop]:
        """At least one. Together they compute what is wanted and not yet at hand."""
        fresh = [x for x in topological_order(wanted, self._is_at_hand) if not self._is_at_hand(x)]
        loops = [_Loop(fresh[first : first + _MOST_NODES]) for first in range(0, len(fresh) or 1, _MOST_NODES)]
        self._loop_of |= {x: loop for loop in loops for x in loop.nodes}
        return loops

    def _among(self, loops: list[_Loop], x: Node) -> _Loop:
        return next((loop for loop in loops if self._loop_of.get(x) is loop), loops[-1])

    def _plane_of(self, x: Node) -> Plane:
        if x not in self._planes:
            self._planes[x] = Plane()
            self._loop_of[x].written.append((x, self._planes[x]))
        return self._planes[x]

    def _crossing(self, crossings: list[Node]) -> list[_Loop | ProgramStage | GroupStage]:
        """The loops that make their operands, and then the stages that cross."""
        of_pairs = [x for x in crossings if x.operation in rowwise.OF_PAIRS]
        of_groups = [x for x in crossings if x.operation not in rowwise.OF_PAIRS]
        inputs = {x: [y for y in rowwise.inputs_of_pairs(x.operands[0]) if y not in self._numbers] for x in of_pairs}
        wanted = [operand for x in of_groups for operand in x.operands]
        wanted += [y.operands[0] if y.operation == "other" else y for own in inputs.values() for y in own]
        loops, planes = self._loops_for(wanted), dict[Node, Plane]()
        for x in dict.fromkeys(wanted):
            # These stages take only float64, and read past a tile's last row. What is fetched may allow neither.
            if x in self.fetched or x in self._numbers:
                planes[x] = Plane()
                loops[-1].written.append((x, planes[x]))
            else:
                planes[x] = self._plane_of(x)
        self._planes |= {x: Plane() for x in crossings}
        stages: list[_Loop | ProgramStage | GroupStage] = [*loops]
        if of_groups:
            outputs = [self._planes[x] for x in of_groups]
            sources = [planes[x.operands[0]] if x.operands else self._planes[x] for x in of_groups]
            stages.append(GroupStage([x.operation for x in of_groups], sources, outputs))
        return stages + [self._of_pairs(x, inputs[x], planes) for x in of_pairs]

    def _numbers_in(self, roots: Sequence[Node], inputs: Iterable[Node]) -> list[Node]:
        given = set(inputs)
        nodes = topological_order(roots, lambda x: x in given or x.operation == "total")
        return [x for x in nodes if x in self._numbers and (x.operation == "total" or not x.operands)]

    def _of_pairs(self, x: Node, inputs: list[Node], planes: dict[Node, Plane]) -> ProgramStage:
        own, partners = [y for y in inputs if y.operation != "other"], [y for y in inputs if y.operation == "other"]
        numbers, reduction = self._numbers_in(x.operands, inputs), SUM if x.operation == "pair_sum" else MAX
        steps = widened(program(x.operands, [*own, *partners, *numbers]))
        code = PairProgram(steps, len(own), len(partners), len(numbers), (reduction,))
        sources = [planes[y] for y in own] + [planes[y.operands[0]] for y in partners]
        return ProgramStage(cache(partial(on_pairs, code)), sources, numbers, [self._planes[x]], [])

    def _built(self, loop: _Loop) -> ProgramStage | None:
        roots = [x for x, _ in (*loop.written, *loop.summed)]
        if not roots:
            return None

        def is_outside(x: Node) -> bool:
            return self._loop_of.get(x) is not loop

        inputs = [x for x in topological_order(roots, is_outside) if is_outside(x) and x not in self._numbers]
        sources, outputs = [*map(self._plane_of, inputs)], [plane for _, plane in loop.written]
        numbers = self._numbers_in(roots, inputs)
        input_dtypes, output_dtypes = (tuple(plane.dtype for plane in planes) for planes in (sources, outputs))
        code = RowProgram(widened(program(roots, [*inputs, *numbers])), input_dtypes, len(numbers), output_dtypes)
        return ProgramStage(
            cache(partial(on_rows, code)), sources, numbers, outputs, [place for _, place in loop.summed]
        )

    def _share_planes(self) -> int:
        """Give each plane its position, and count those."""
        last_reader = {plane: place for place, stage in enumerate(self.stages) for plane in stage.inputs}
        for count, plane in enumerate(self.fetched.values()):
            plane.position = count
        count, free = len(self.fetched), list[int]()
        for place, stage in enumerate(self.stages):
            for plane in stage.outputs:
                plane.position, count = (free.pop(), count) if free else (count, count + 1)
            free += [plane.position for plane in dict.fromkeys(stage.inputs) if last_reader[plane] == place]
        return count


class EarlierPass(NamedTuple):
    """It finds crossings that later passes read: some as arrays, and then some totals."""

    rows: Pass
    arrays: list[Node]
    totals: list[Node]


def schedule(
    written: Sequence[Node], dtype: str, summed: Sequence[Node], wide: frozenset[str]
) -> tuple[list[EarlierPass], Pass]:
    """The last pass writes arrays of this dtype, and sums. `wide` names the arrays that it reads as float64."""
    depths: dict[Node, int] = {}
    batches: dict[tuple[int, Axis | None], list[Node]] = defaultdict(list)

    def depth_of(x: Node) -> int:
        if x not in depths:
            roots = x.operands if x.operation == "total" else [x]
            axis = _home_of(roots) if x.operation == "total" else _axis_of(x)
            depths[x] = 1 + max(map(depth_of, _foreign_to(axis, roots)), default=0)
            batches[depths[x], axis].append(x)
        return depths[x]

    home = _home_of([*written, *summed])
    for x in _foreign_to(home, [*written, *summed]):
        depth_of(x)
    earlier = []
    for (_, axis), batch in sorted(batches.items(), key=lambda item: item[0][0]):
        arrays, totals = [x for x in batch if x.operation != "total"], [x for x in batch if x.operation == "total"]
        rows = Pass(axis, arrays, "float64", [x.operands[0] for x in totals], wide)
        earlier.append(EarlierPass(rows, arrays, totals))
    return earlier, Pass(home, written, dtype, summed, wide)
