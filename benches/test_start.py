"""A process's first seconds: with nothing compiled, and with all its loops in the cache."""

import os
import resource
import statistics

import pytest

from tests.helpers.problems import run_python

from .test_call import large

FIRST_CALL = """
    import operator, sys, time
    import numpy as np, xgboost as xgb, fastobj
    n_rows, classes = int(sys.argv[2]), (10,) if "Softmax" in sys.argv[1] else ()
    dtrain = xgb.DMatrix(np.zeros((n_rows, 1), "float32"), np.ones(n_rows, "float32"))
    dtrain.set_group([100] * (n_rows // 100))
    margin = np.full((n_rows, *classes), 0.5, "float32")
    start = time.perf_counter()
    operator.attrgetter(sys.argv[1])(fastobj)()(margin, dtrain)
    print(time.perf_counter() - start)
"""

DATA = """
import hashlib
import numpy as np, xgboost as xgb
random = np.random.default_rng(0)
X = random.standard_normal((5000, 20), "float32")
y = X[:, 0] + X[:, 1] * X[:, 2] + random.standard_normal(5000, "float32")
dtrain, log = xgb.DMatrix(X, y > 0 if {is_binary} else y), {{}}
"""
TRAINING = """
model = train({}, dtrain, 20, [(dtrain, "t")], obj=obj, custom_metric=metric, evals_result=log, verbose_eval=False)
print(hashlib.sha256(model.save_raw() + repr(log).encode()).hexdigest())
"""
LOGISTIC = """
train = xgb.train
def obj(margin, dtrain):
    p = 1 / (1 + np.exp(-margin))
    return p - dtrain.get_label(), p * (1 - p)
"""
LOG_LOSS = """
def metric(margin, dtrain):
    return "loss", float(np.mean(np.logaddexp(0, margin) - dtrain.get_label() * margin))"""
OF_ITSELF = "import fastobj\ntrain, obj, metric = fastobj.train, {}, None"
# It takes the gradient as a formula of the residual.
BY_HAND = """
train = xgb.train
def obj(margin, dtrain):
    r = margin - dtrain.get_label()
    return {}, np.ones_like(r)
def metric(margin, dtrain):
    return "error", float(np.mean(np.abs(margin - dtrain.get_label())))"""
# Each has the script with fastobj, and the same with NumPy callbacks.
SCRIPTS = {
    "elementwise": (
        "import fastobj\ntrain, obj, metric = fastobj.train, fastobj.Logistic(), fastobj.metrics.LogLoss()",
        LOGISTIC + LOG_LOSS,
    ),
    "sorting": (
        "import fastobj\ntrain, obj, metric = fastobj.train, fastobj.Logistic(), fastobj.metrics.AUC()",
        f"""{LOGISTIC}
def metric(margin, dtrain):
    y = dtrain.get_label()[np.argsort(margin)]
    return "area", float(np.sum(y * np.cumsum(1 - y)) / (y.sum() * (1 - y).sum()))""",
    ),
    "custom": (
        """import fastobj
train, metric = fastobj.train, fastobj.metrics.MAE()
obj = fastobj.custom_loss(lambda y, margin: np.where(margin > y, 3.0, 1.0) * (margin - y) ** 2)()""",
        """train = xgb.train
def obj(margin, dtrain):
    residual = margin - dtrain.get_label()
    return np.where(residual > 0, 6.0, 2.0) * residual, np.where(residual > 0, 6.0, 2.0)
def metric(margin, dtrain):
    return "error", float(np.mean(np.abs(margin - dtrain.get_label())))""",
    ),
    "sigmoid": (
        """import fastobj
train, metric = fastobj.train, fastobj.metrics.LogLoss()
obj = fastobj.custom_loss(lambda y, margin: np.log1p(np.exp(margin)) - y * margin, link="logit")()""",
        LOGISTIC + LOG_LOSS,
    ),
    "quantile": (OF_ITSELF.format("fastobj.Quantile(alpha=0.9)"), BY_HAND.format("(r > 0) - 0.9")),
    "sum": (
        OF_ITSELF.format("fastobj.SquaredError() + fastobj.Huber()"),
        BY_HAND.format("r + np.clip(r, -1, 1)"),
    ),
    "across": (
        OF_ITSELF.format("fastobj.custom_loss(lambda y, margin: (margin - y) ** 2 + np.mean(margin - y) ** 2)()"),
        BY_HAND.format("r + r.mean()"),
    ),
    "distribution": (
        OF_ITSELF.format("fastobj.distributions.Normal()"),
        """def train(params, *call, **options):
    return xgb.train({"num_target": 2, "disable_default_eval_metric": 1}, *call, **options)
def obj(margin, dtrain):
    precision, residual = np.exp(-2 * margin[:, 1]), margin[:, 0] - dtrain.get_label()
    grad = np.column_stack([residual * precision, 1 - residual**2 * precision])
    return grad, np.column_stack([precision, np.full_like(precision, 2)])
def metric(margin, dtrain):
    z = (margin[:, 0] - dtrain.get_label()) * np.exp(-margin[:, 1])
    return "loss", float(np.mean(margin[:, 1] + z * z / 2))""",
    ),
}


@pytest.mark.parametrize(
    "name, n_rows",
    [
        ("SquaredError", 10_000),
        large("SquaredLogError", 10_000),
        large("Logistic", 10_000_000),
        large("SquaredLogError", 10_000_000),
        large("Quantile", 10_000_000),
        large("Softmax", 10_000),
        large("Softmax", 1_000_000),
        *(large(name, 1_000_000) for name in ("metrics.AUC", "LambdaRank", "Cox", "AFT")),
    ],
)
def test_first_call(benchmark, name, n_rows):
    """With the import of Numba, which only a process that compiles pays for."""
    seconds, cold = [], os.environ | {"FASTOBJ_NO_CACHE": "1"}
    benchmark.pedantic(lambda: seconds.append(float(run_python(FIRST_CALL, name, n_rows, env=cold))), rounds=3)
    benchmark.extra_info["seconds"] = statistics.median(seconds)


def cpu_seconds_and_output(script, environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = run_python(script, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


@pytest.mark.parametrize("kind", ["elementwise", *map(large, list(SCRIPTS)[1:])])
def test_second_process(benchmark, request, tmp_path, kind):
    """A whole script, from its start to its exit. Python keeps its bytecode, as it does for any installed package."""
    ours, numpys = (DATA.format(is_binary=LOGISTIC in SCRIPTS[kind][1]) + part + TRAINING for part in SCRIPTS[kind])
    unset = ("PYTHONDONTWRITEBYTECODE", "FASTOBJ_NO_CACHE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment["FASTOBJ_CACHE_DIR"] = str(tmp_path)
    first_seconds, first_output = cpu_seconds_and_output(ours, environment)
    pairs = []

    def run_both():
        (own, output), (other, _) = (cpu_seconds_and_output(script, environment) for script in (ours, numpys))
        assert output == first_output
        pairs.append((own, other))

    benchmark.pedantic(run_both, rounds=1 if request.config.getoption("--quick") else 15)
    own, other = map(statistics.median, zip(*pairs, strict=True))
    benchmark.extra_info.update(
        first_seconds=first_seconds, seconds=own, numpy_seconds=other, NumPy=statistics.median(a / b for a, b in pairs)
    )
