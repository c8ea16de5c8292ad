"""Arithmetic that writes LLVM instructions, so that one definition serves float32 and float64."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

FLOATS = {32: ir.FloatType(), 64: ir.DoubleType()}
# Of a pack: the vector that kernels use where a loop would be too short to vectorise.
LANES = 16
# Fusing a multiply with an add is the only fast-math liberty that leaves NaN checks and rounding tricks alone.
_CONTRACT = ("contract",)


@dataclass(frozen=True, eq=False)
class Lane:
    """One number in one lane of a vectorised loop, or a whole vector. Python numbers beside it take its type."""

    builder: ir.IRBuilder
    value: ir.Value

    @property
    def _element(self) -> ir.Type:
        return getattr(self.value.type, "element", self.value.type)

    def _holding(self, element: ir.Type) -> ir.Type:
        """This value's type, with another kind of number in it."""
        kind = self.value.type
        return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element

    @property
    def is_float(self) -> bool:
        return not isinstance(self._element, ir.IntType)

    @property
    def width(self) -> int:
        if self.is_float:
            return 32 if self._element == FLOATS[32] else 64
        return self._element.width

    def like(self, other: Lane | float) -> Lane:
        if isinstance(other, Lane):
            return other
        return self._new(self.value.type(float(other) if self.is_float else int(other)))

    def _new(self, value: ir.Value) -> Lane:
        return Lane(self.builder, value)

    def _integer(self, instruction: str, other: Lane | float) -> Lane:
        return self._new(getattr(self.builder, instruction)(self.value, self.like(other).value))

    def _arithmetic(self, instruction: str, other: Lane | float) -> Lane:
        if not self.is_float:
            return self._integer(instruction, other)
        emit = getattr(self.builder, "f" + instruction)
        return self._new(emit(self.value, self.like(other).value, flags=_CONTRACT))

    def forbid_fusing(self) -> None:
        """Have the arithmetic that made this lane rounded by itself."""
        self.value.flags.clear()

    def compare(self, symbol: str, other: Lane | float) -> Lane:
        """Compare as NumPy does: with a NaN, only `!=` is true."""
        if self.is_float:
            emit = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        else:
            emit = self.builder.icmp_unsigned if self.width == 1 else self.builder.icmp_signed
        return self._new(emit(symbol, self.value, self.like(other).value))

    def __add__(self, other: Lane | float) -> Lane:
        return self._arithmetic("add", other)

    def __sub__(self, other: Lane | float) -> Lane:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Lane | float) -> Lane:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Lane | float) -> Lane:
        return self._arithmetic("div", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Lane:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lane:
        return self.like(other) / self

    def __neg__(self) -> Lane:
        return self._new(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> Lane:
        return self.llvm("fabs") if self.is_float else where(self < 0, -self, self)

    def __and__(self, other: Lane | int) -> Lane:
        return self._integer("and_", other)

    def __or__(self, other: Lane | int) -> Lane:
        return self._integer("or_", other)

    def __xor__(self, other: Lane | int) -> Lane:
        return self._integer("xor", other)

    def __lshift__(self, bits: int) -> Lane:
        return self._integer("shl", bits)

    def __rshift__(self, bits: int) -> Lane:
        return self._integer("ashr", bits)

    def __invert__(self) -> Lane:
        return self._new(self.builder.not_(self.value))

    def __lt__(self, other: Lane | float) -> Lane:
        return self.compare("<", other)

    def __le__(self, other: Lane | float) -> Lane:
        return self.compare("<=", other)

    def __gt__(self, other: Lane | float) -> Lane:
        return self.compare(">", other)

    def __ge__(self, other: Lane | float) -> Lane:
        return self.compare(">=", other)

    def __bool__(self) -> bool:
        raise TypeError("a lane has no value while its loop is being written: use where()")

    def reinterpret(self) -> Lane:
        """The same bits as an integer if this is a float, and as a float if it is an integer."""
        target = ir.IntType(self.width) if self.is_float else FLOATS[self.width]
        return self._new(self.builder.bitcast(self.value, self._holding(target)))

    def convert(self, target: ir.Type) -> Lane:
        """The same number in another type, as `astype` converts it."""
        target = self._holding(getattr(target, "element", target))
        other = self._new(target(0))
        if target == self.value.type:
            return self
        if other.width == 1:
            return self.compare("!=", 0)
        if self.width == 1:
            return where(self, other.like(1), other)
        if self.is_float != other.is_float:
            instruction = "fptosi" if self.is_float else "sitofp"
        elif self.is_float:
            instruction = "fpext" if other.width > self.width else "fptrunc"
        else:
            instruction = "sext" if other.width > self.width else "trunc"
        return self._new(getattr(self.builder, instruction)(self.value, target))

    def llvm(self, name: str, *others: Lane | float) -> Lane:
        """Call an LLVM intrinsic whose arguments and result all have this type."""
        arguments = [self.value, *(self.like(other).value for other in others)]
        signature = ir.FunctionType(self.value.type, [self.value.type] * len(arguments))
        lanes = f"v{self.value.type.count}" if isinstance(self.value.type, ir.VectorType) else ""
        function = self.builder.module.declare_intrinsic(
            f"llvm.{name}.{lanes}{self._element.intrinsic_name}", (), signature
        )
        return self._new(self.builder.call(function, arguments))

    def polynomial(self, coefficients: Sequence[float]) -> Lane:
        result = self.like(coefficients[0])
        for coefficient in coefficients[1:]:
            result = result.llvm("fmuladd", self, coefficient)
        return result


def where(condition: Lane, if_true: Lane | float, if_false: Lane | float) -> Lane:
    """Choose without branching. At least one of the two choices is a lane."""
    typed = if_true if isinstance(if_true, Lane) else condition.like(if_false)
    chosen = condition.builder.select(condition.value, typed.like(if_true).value, typed.like(if_false).value)
    return Lane(condition.builder, chosen)
