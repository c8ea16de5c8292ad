"""Speed rests on the loops staying vectorised, in float32, and clear of libm. No clock is needed to see that."""

import math
import re

import pytest

import fastobj
from benches import gate
from fastobj_kernels import loops, passes
from fastobj_kernels.scalar import ONE, inlined

from . import callbacks, references
from .catalogue import LOSSES, METRICS, data_for, is_multiclass, matrix, metric_data

LIBM = re.compile(r"call [^@\n]*@(llvm\.|numba_)?(exp|exp2|expm1|log|log2|log10|log1p|pow|tanh|sinh|cosh|atan)f?[.(]")
FLOAT64 = re.compile(r"= f(add|sub|mul|div) [a-z ]*(<\d+ x )?double")


def faults(loop):
    code = loop.compiled.inspect_llvm()
    vectorised = re.search(r"load <\d+ x float>", code) and (
        "@llvm.fmuladd.v" in code or "@llvm.fmuladd.f32" not in code
    )
    found = {"scalar": not vectorised, "libm": LIBM.search(code), "float64": FLOAT64.search(code) and not loop.n_sums}
    return [fault for fault, present in found.items() if present]


@pytest.fixture
def faults_of(monkeypatch):
    """Make a call, and look at every loop that it ran."""
    used, run = [], passes.run
    monkeypatch.setattr(passes, "run", lambda loop, *a, **k: (used.append(loop), run(loop, *a, **k))[1])

    def examine(callback, y, scores):
        used.clear()
        callback(scores, matrix(y))
        assert used
        return [fault for loop in used for fault in faults(loop)]

    return examine


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_losses(loss, faults_of):
    subjects = [loss, loss.metric()]
    if not is_multiclass(loss):
        subjects += [fastobj.custom_loss(hessian=references.squared_error)(references.function_of(loss))()]
    for subject in subjects:
        assert faults_of(subject, *data_for(loss)) == []


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_metrics(metric, faults_of):
    assert faults_of(metric, *metric_data(metric)) == []


@pytest.mark.parametrize("callback", [callbacks.squared_log_error, callbacks.rmsle, callbacks.focal])
def test_jit(callback, faults_of):
    assert faults_of(fastobj.jit(callback), *data_for(fastobj.SquaredLogError())) == []


def test_these_checks_can_fail():
    with_libm = loops.gradient_loop(inlined(lambda m, y: (math.log(m) - y, ONE)), 0)
    with_double = loops.gradient_loop(inlined(lambda m, y: (0.3 * m - y, ONE)), 0)
    assert "libm" in faults(with_libm)
    assert faults(with_double) == ["float64"]


def test_the_regression_gate_fails_only_what_stays_slow():
    runs = iter([{"steady": 1.1, "noisy": 4.0, "slow": 9.0, "new": 50.0}, {"noisy": 2.1, "slow": 6.0}, {"slow": 7.0}])
    assert gate.slowdowns({"steady": 1.0, "noisy": 2.0, "slow": 2.0}, 1.4, lambda _: next(runs)) == {"slow": 3.0}
