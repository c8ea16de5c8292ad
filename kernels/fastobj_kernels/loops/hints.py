"""Tells LLVM how to vectorise a loop, which Numba has no words for."""

from typing import Any

from llvmlite import ir

from ..deferred import intrinsic, types

# Left to itself, LLVM sends one vector at a time through a long formula, and each step waits for the last.
VECTORS_AT_ONCE = 4


def interleave_loops(context: Any, builder: ir.IRBuilder) -> None:
    """Ask for VECTORS_AT_ONCE in every loop that has been written so far in the builder's function."""
    settings = {"interleave.count": VECTORS_AT_ONCE}
    # One float64 sum would otherwise halve the lanes of all the float32 work before it.
    features = context.codegen().magic_tuple()[2]
    if "+avx2" in features:
        settings["vectorize.width"] = 16 if "+avx512f" in features else 8
    _annotate_loops(builder, settings)


def keep_loops_rolled(builder: ir.IRBuilder) -> None:
    """The same loops run only a few times each, so that choosing among unrolled copies would cost more than they do."""
    _annotate_loops(builder, {"unroll.count": 1})


def _annotate_loops(builder: ir.IRBuilder, settings: dict[str, int]) -> None:
    module, seen = builder.module, set()
    for block in builder.function.blocks:
        seen.add(block)
        branch = block.terminator
        if branch is not None and branch.opname == "br" and branch.operands[-1] in seen:
            hints = [module.add_metadata([f"llvm.loop.{k}", ir.IntType(32)(v)]) for k, v in settings.items()]
            identity = module.add_metadata([f"loop {len(module.metadata)}"])
            identity.operands = (identity, *hints)  # LLVM knows a loop by a node that starts with itself
            branch.set_metadata("llvm.loop", identity)


@intrinsic
def interleave_loops_above(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        interleave_loops(context, builder)
        return context.get_dummy_value()

    return types.none(), emit
