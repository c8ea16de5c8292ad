"""Small learnable problems, and the recipe for matching a built-in objective."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import xgboost as xgb

import fastobj
from tests.helpers.catalogue import weights_for
from tests.helpers.references import XGBOOST

needs_starts = pytest.mark.skipif(XGBOOST < (3, 1), reason="a start value for each output needs XGBoost 3.1")

N_ROWS = 2000
# Trees amplify the last bit, so matching needs continuous data, and a `min_child_weight` that no sum ties with.
MATCHING = {"max_depth": 3, "min_child_weight": 5.5}
X = np.random.default_rng(0).normal(size=(N_ROWS, 5)).astype("float32")
WEIGHTS = weights_for(N_ROWS)


def labels(kind):
    random = np.random.default_rng(2)
    signal = X[:, 0] + 0.5 * X[:, 1] * X[:, 2]
    noisy = signal + random.normal(size=N_ROWS)
    return {
        "real": 10 + noisy,
        "positive": 3 * np.exp(noisy / 2),
        "count": random.poisson(3 * np.exp(signal / 2)),
        "binary": noisy > 0.8,
        "classes": np.digitize(noisy, [-0.5, 1]),
    }[kind].astype("float32")


def dmatrix(kind):
    return xgb.DMatrix(X, labels(kind), weight=WEIGHTS)


def margins(booster):
    return booster.predict(xgb.DMatrix(X), output_margin=True)


def base_score(booster):
    return np.array(json.loads(json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"]))


# XGBoost and LightGBM import these if they can, which takes longer than most scripts do.
OPTIONAL = ("pandas", "sklearn")
# How many times longer than usual a process may take. `.ci/emulated` sets it.
SLOWNESS = int(os.environ.get("FASTOBJ_TEST_SLOWNESS", 1))


def run_python(code, *arguments, without=(), **options):
    """Run code in a new process, in which importing the packages `without` fails."""
    code = f"import sys; sys.modules.update(dict.fromkeys({without}))\n{textwrap.dedent(code)}"
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True, text=True, timeout=240 * SLOWNESS, **options,
    )  # fmt: skip
    assert result.returncode == 0, result.stderr
    return result.stdout


def predict_without_fastobj(models, folder):
    """Save each model, and predict `X` in one process where importing fastobj fails."""
    np.save(folder / "X.npy", X)
    names = [f"{i}.{'txt' if hasattr(model, 'model_to_string') else 'json'}" for i, model in enumerate(models)]
    for model, name in zip(models, names, strict=True):
        model.save_model(folder / name)
    code = """
        import sys
        import lightgbm, numpy as np, xgboost as xgb
        X = np.load("X.npy")
        for name in sys.argv[1:]:
            if name.endswith("txt"):
                np.save(name, lightgbm.Booster(model_file=name).predict(X))
            else:
                np.save(name, xgb.Booster(model_file=name).predict(xgb.DMatrix(X)))
    """
    run_python(code, *names, without=("fastobj", "fastobj_kernels", *OPTIONAL), cwd=folder)
    return [np.load(folder / f"{name}.npy") for name in names]


def stopped(loss, dtrain, dvalid, params=None, **options):
    options = {"evals": [(dvalid, "valid")], "early_stopping_rounds": 20, "verbose_eval": False} | options
    return fastobj.train(params or {"eta": 0.1, "max_depth": 4}, dtrain, 1000, obj=loss, **options)


def at_best(model, X):
    return model[: model.best_iteration + 1].predict(xgb.DMatrix(X))
