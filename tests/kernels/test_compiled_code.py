"""Speed rests on the loops staying vectorised, in float32, and clear of libm. No clock is needed to see that."""

import functools
import json
import math
import re
import sys

import pytest

import fastobj
from fastobj._model.description import describe
from fastobj_kernels.loops import elementwise
from fastobj_kernels.runtime import layout, tasks
from fastobj_kernels.scalar import ONE, inlined
from tests.helpers import callbacks, distribution_references, references
from tests.helpers.catalogue import (
    DISTRIBUTIONS,
    LOSSES,
    METRICS,
    ORDERED_LOSSES,
    ORDERED_METRICS,
    data_for,
    is_multiclass,
    matrix,
    metric_data,
    weights_for,
)
from tests.helpers.ordered_references import grouped_matrix, problem
from tests.helpers.problems import OPTIONAL, run_python

pytestmark = pytest.mark.any_xgboost

LIBM = re.compile(r"call [^@\n]*@(llvm\.|numba_)?(exp|exp2|expm1|log|log2|log10|log1p|pow|tanh|sinh|cosh|atan)f?[.(]")
# An instruction that computes with float64, or narrows it: its result, its name and the rest of its line.
FLOAT64 = re.compile(r"(%\S+) = (?:tail )?(f(?:add|sub|mul|div|neg|cmp|ptrunc)|call|select) (.*\bdouble\b.*)")
WIDENED = re.compile(r"(%\S+) = fpext ")


def promotions(code, sums):
    """Float64 arithmetic. A loop that sums may multiply widened terms by the weight, and add them to its totals."""
    terms, found = set(WIDENED.findall(code)), []
    for result, name, rest in FLOAT64.findall(code):
        operands = re.split(r"double>? ", rest, maxsplit=1)[-1].split(", ")
        # A choice computes nothing: its operands are checked where they are made.
        if sums and (name == "select" or (name == "fmul" and terms.issuperset(operands))):
            terms.add(result)
        elif not sums or not (name == "fadd" and "reassoc" in rest or "@llvm.vector.reduce.fadd" in rest):
            found.append(f"{name} {rest}")
    # Outside its vector code a loop reads its parameters, which are float64, and deposits its totals.
    return [
        line
        for line in found
        if " x double>" in line or (not sums and line.startswith(("fadd", "fsub", "fmul", "fdiv")))
    ]


def faults(loop):
    code = loop.compiled.inspect_llvm()
    vectorised = re.search(r"load <(vscale x )?\d+ x float>", code) and (
        re.search(r"@llvm\.fmuladd\.(nx)?v", code) or "@llvm.fmuladd.f32" not in code
    )
    found = {"scalar": not vectorised, "libm": LIBM.search(code), "float64": promotions(code, loop.n_sums)}
    return [fault for fault, present in found.items() if present]


@pytest.fixture
def faults_of(monkeypatch):
    """Make a call, and look at every loop that it ran."""
    used, plan = [], layout.plan
    monkeypatch.setattr(layout, "plan", lambda loop, *rest: (used.append(loop), plan(loop, *rest))[1])

    def examine(callback, y, scores):
        used.clear()
        for weight in (None, weights_for(len(y))):
            callback(scores, matrix(y, weight))
        assert used
        return [fault for loop in used for fault in faults(loop)]

    return examine


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_losses(loss, faults_of):
    subjects = [loss, loss.metric()]
    if not is_multiclass(loss):
        definition = fastobj.custom_loss(hessian=references.squared_error)(references.function_of(loss))
        subjects += [definition(**describe(loss).parameters)]
    for subject in subjects:
        assert faults_of(subject, *data_for(loss)) == []


@pytest.mark.parametrize("loss", DISTRIBUTIONS, ids=repr)
def test_distributions(loss, faults_of):
    for subject in (loss, loss.metric()):
        assert faults_of(subject, *distribution_references.data_for(loss)) == []


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_metrics(metric, faults_of):
    assert faults_of(metric, *metric_data(metric)) == []


@pytest.mark.parametrize("callback", [callbacks.squared_log_error, callbacks.rmsle, callbacks.focal])
def test_jit(callback, faults_of):
    assert faults_of(fastobj.jit(callback), *data_for(fastobj.SquaredLogError())) == []


@pytest.mark.parametrize("value", [*ORDERED_LOSSES, *ORDERED_METRICS], ids=repr)
def test_absent_weights_are_not_loaded_under_a_mask(value, monkeypatch):
    used, compiled = {}, tasks.compiled
    monkeypatch.setattr(tasks, "compiled", lambda kernel, absent: used.setdefault(kernel, compiled(kernel, absent)))
    y, scores, _, qid = problem(value)
    dmatrix = grouped_matrix(y, qid)
    if isinstance(value, fastobj.metrics.Concordance):
        value = value.replace(risk=False)
    for subject in [value, value.metric()] if isinstance(value, fastobj.Loss) else [value]:
        subject(scores, dmatrix)
    assert used or isinstance(value, fastobj.AFT)
    masked = [kernel.function for kernel, code in used.items() if "masked.load" in code.inspect_llvm()]
    assert [function.__name__ for function in masked if "weights" in function.__annotations__] == []


def test_these_checks_can_fail():
    with_libm = elementwise.gradient_loop(inlined(lambda m, y: (math.log(m) - y, ONE)), 0)
    with_double = elementwise.gradient_loop(inlined(lambda m, y: (0.3 * m - y, ONE)), 0)
    assert "libm" in faults(with_libm)
    assert faults(with_double) == ["float64"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "promoted",
    [lambda p, y: 0.3 * (p - y), lambda p, y: (p - y) + 1, lambda p, y: abs(p - y) / 3, lambda p, y: max(p - y, 0.1)],
)
def test_a_promoted_metric_is_found(promoted, weighted):
    assert faults(elementwise.sum_loop(inlined(promoted), 1, 0, 0, weighted)) == ["float64"]


COSTS = """
    import json, os, sys
    triple, os.environ["NUMBA_CPU_NAME"] = sys.argv[1:]
    os.environ.update(NUMBA_CPU_FEATURES="", FASTOBJ_NO_CACHE="1")
    from llvmlite import binding
    binding.initialize_all_targets(), binding.initialize_all_asmprinters()
    binding.get_process_triple = binding.targets.get_default_triple = lambda: triple

    import fastobj
    from fastobj_kernels.runtime import layout

    def instead_of_running(loop, *_):
        raise StopIteration(loop.cost)

    layout.plan, costs = instead_of_running, []
    for loss, margins in [(fastobj.Focal(), [0]), (fastobj.Softmax(), [[0, 0]])]:
        try:
            loss.grad_hess([0], margins)
        except StopIteration as stop:
            costs.append(stop.value)
    print(costs)
"""


@functools.cache
def costs_on(architecture, processor):
    return json.loads(run_python(COSTS, f"{architecture}-unknown-linux-gnu", processor, without=OPTIONAL))


@pytest.mark.skipif(
    sys.platform != "linux", reason="LLVM links code for another processor here, but not for another system"
)
@pytest.mark.parametrize("processor", ["apple-m1", "neoverse-v1"], ids=["NEON", "SVE"])
def test_a_loop_costs_about_the_same_on_arm(processor):
    on_x86 = costs_on("x86_64", "haswell")
    assert min(on_x86) > 1.5 and costs_on("aarch64", processor) == pytest.approx(on_x86, rel=0.24)
