"""On a copy of a library whose loop or private names have changed, each route gives the same model, or our error."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal

import fastobj as fo
import fastobj.lightgbm
from tests.helpers import ROOT
from tests.helpers.problems import X, labels, margins
from tests.helpers.references import XGBOOST

QUIET = {"verbose": -1, "n_jobs": 1}
TIMED = """
def _timed(method):
    exec("def timed(*arguments, **options): return method(*arguments, **options)", own := {"method": method})
    return own["timed"]
"""
XGBOOST_UPDATE = r"bst\.update\(dtrain, iteration=i, fobj=obj\)"
XGBOOST_BY_HAND = "bst.boost(dtrain, i, *obj(bst.predict(dtrain, output_margin=True, training=True), dtrain))"


def renamed(*names):
    return {f"no {name}": ("*.py", rf"\b{name}\b", f"{name}_renamed") for name in names}


def wrapped(file, *methods):
    """By a function of no library's, as a profiler would."""
    return {f"{name} wrapped": (file, r"\Z", f"{TIMED}\nBooster.{name} = _timed(Booster.{name})\n") for name in methods}


def in_model_text(*words):
    """LightGBM's Python writes each in capitals, and reads them back."""
    code = """
_write, _read = Booster.model_to_string, Booster.model_from_string
Booster.model_to_string = lambda *arguments, **options: _write(*arguments, **options).replace(WORD, WORD.upper())
Booster.model_from_string = lambda self, text: _read(self, text.replace(WORD.upper(), WORD))
"""
    return {f"no {word} in a model": ("basic.py", r"\Z", code.replace("WORD", repr(word))) for word in words}


# For each change: the files, a pattern, and what replaces it.
CHANGES = {
    "xgboost": {
        "update moved": ("training.py", XGBOOST_UPDATE, "(lambda: bst.update(dtrain, i, obj))()"),
        "update inlined": ("training.py", XGBOOST_UPDATE, f"{XGBOOST_BY_HAND} if obj else bst.update(dtrain, i)"),
        "update unbound": ("training.py", XGBOOST_UPDATE, "Booster.update(bst, dtrain, i, obj)"),
        "update of folds unbound": ("training.py", r"self\.bst\.update\(", "Booster.update(self.bst, "),
        "eval_set unbound": ("callback.py", r"model\.eval_set\(", "Booster.eval_set(model, "),
        "no callbacks before training": ("training.py", r"bst = cb_container\.before_training\(bst\)", "pass"),
        "loop moved": ("training.py", r"\Z", "\n_train = train\ndef train(*a, **k): return _train(*a, **k)\n"),
        **wrapped("core.py", "update", "eval_set"),
        **renamed(
            "_LIB", "_check_call", "mknfold", "_objective_decorator", "_metric_decorator", "ltr_metric_decorator"
        ),
        **renamed("_create_dmatrix", "_create_ltr_dmatrix", "cb_container", "callbacks_container", "cvfolds", "bst"),
        **renamed("watchlist", "preds", "dmatrix", "dmat", "func", "best_scores", "stopping_history", "_configure_fit"),
        **(renamed("custom_metrics") if XGBOOST >= (3, 5) else {}),
        "no xgb_model": ("training.py", r"(?<=\n)(?=    bst = cb_container\.before_training)", "    del xgb_model\n"),
        "no metric": ("callback.py", r"self\.metric\b", "self.metric_renamed"),
        "no callbacks": ("callback.py", r"self\.callbacks\b", "self.callbacks_renamed"),
        "no data": ("callback.py", r"self\.data\b", "self.data_renamed"),
    },
    "xgboost.dask": {
        f"no {name}": ("dask/*.py", rf"\b{name}\b", f"{name}_renamed")
        for name in ("Xy", "train_ref", "refs", "parts", "worker_map", "partition_order")
    },
    "lightgbm": {
        "update moved": ("engine.py", r"(?<!cv)booster\.update\(fobj=fobj\)", "(lambda: booster.update(fobj=fobj))()"),
        "update unbound": ("engine.py", r"(?<!cv)booster\.update\(", "Booster.update(booster, "),
        "eval_valid unbound": ("engine.py", r"(?<!cv)booster\.eval_valid\(", "Booster.eval_valid(booster, "),
        "callbacks from elsewhere": (
            "engine.py",
            r"in callbacks_after_iter:",
            "in sorted(callbacks_after_iter_set, key=attrgetter('order')):",
        ),
        "no callbacks after a round": (
            "engine.py",
            r"in callbacks_after_iter:",
            "in (() if fobj else callbacks_after_iter):",
        ),
        "update renamed": ("*.py", r"(?<=def )update(?=\(\s*self)|(?<=booster\.)update\b", "step"),
        **wrapped("basic.py", "update", "eval_valid"),
        **renamed("_ObjectiveFunctionWrapper", "_EvalFunctionWrapper", "__inner_eval", "__set_objective_to_none"),
        **renamed("_train_data_name", "_process_params", "_objective", "_n_classes", "callbacks_after_iter", "fobj"),
        **renamed(
            "callbacks_set", "preds", "func", "data_idx", "best_score_list", "best_iter", "first_metric", "enabled"
        ),
        **renamed("callbacks_before_iter", "_LIB", "_handle"),
        "no version": ("basic.py", r"\b(self|train_set)\.version\b", r"\1.version_renamed"),
        "no dataset": ("sklearn.py", r"\bdataset\b", "dataset_renamed"),
        "no booster": ("engine.py", r"\bbooster\b(?!=)", "booster_renamed"),
        "no stopping_rounds": ("callback.py", r"self\.stopping_rounds\b", "self.patience"),
        **in_model_text("Tree=", "leaf_value", "leaf_const", "tree_sizes", "feature_names", "[valid"),
    },
}
# With these the model must be the same by every route.
HARMLESS = ("update moved", "update wrapped", "eval_set wrapped", "eval_valid wrapped", "loop moved")


def changed_copy(library, folder, files="", pattern="", new=""):
    """Only its Python is copied. Wheels keep their other libraries in a folder beside the package."""
    package, n_changes = Path(__import__(library).__file__).parent, 0
    for path in (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts):
        (copy := folder / path.relative_to(package.parent)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".py":
            text = path.read_text(encoding="utf-8")
            text, count = re.subn(pattern, new, text) if files and path.match(files) else (text, 0)
            copy.write_text(text, encoding="utf-8")
            n_changes += count
        else:
            copy.symlink_to(path)
    for beside in package.parent.glob(f"{package.name}*.libs"):
        (folder / beside.name).symlink_to(beside)
    assert n_changes or not files, pattern
    return folder


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def on(library):
        changes = {"unchanged": ()} | CHANGES[library]
        folders = [changed_copy(library, tmp_path_factory.mktemp(library), *change) for change in changes.values()]
        command = [sys.executable, "-m", "tests.helpers.changed_libraries", library, *folders]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=ROOT, timeout=900)
        lines = [line for line in result.stdout.splitlines() if line.startswith("{")]
        return dict(zip(changes, map(json.loads, lines), strict=False)), result.stderr

    return on


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("library, change", [(library, change) for library in CHANGES for change in CHANGES[library]])
def test_the_same_model_or_our_error(library, change, outcomes):
    by_change, errors = outcomes(library)
    assert change in by_change, errors
    expected, found = by_change["unchanged"], by_change[change]
    assert [outcome for outcome in expected.values() if " " in outcome] == []
    name, version = __import__(library).__name__, re.escape(__import__(library).__version__)
    ours = rf"(?i)RuntimeError: {name} {version} is not as fastobj expects: .*install {name} .*"
    others = {route: outcome for route, outcome in found.items() if outcome != expected[route]}
    assert {route: outcome for route, outcome in others.items() if not re.fullmatch(ours, outcome)} == {}
    assert not (others and change in HARMLESS)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_every_private_name_is_tried(library):
    source = (ROOT / f"fastobj/_adapters/{library}/internals.py").read_text(encoding="utf-8")
    names = re.findall(r'"(?:_Booster(?=__))?(_\w+[a-zA-Z])"', source)
    assert len(names) > 4 and [name for name in names if f"no {name}" not in CHANGES[library]] == []


@pytest.mark.parametrize("keeps_name", [True, False])
def test_a_wrapper_on_update_and_on_its_objective_changes_nothing(keeps_name, monkeypatch):
    def trained():
        return margins(xgb.train({}, xgb.DMatrix(X, labels("real")), 5, obj=fo.Quantile(alpha=0.9)))

    def timed(booster, dtrain, iteration, fobj):
        return update(booster, dtrain, iteration, lambda *call: fobj(*call))

    expected, update = trained(), xgb.Booster.update
    monkeypatch.setattr(xgb.Booster, "update", functools.wraps(update)(timed) if keeps_name else timed)
    assert_array_equal(trained(), expected)


def test_a_callback_or_fpreproc_may_call_the_loss_that_is_training():
    loss, dtrain, zeros, found = fo.Huber(), xgb.DMatrix(X, labels("real")), np.zeros(len(X)), []

    class Calls(xgb.callback.TrainingCallback):
        def after_iteration(self, *_):
            found.append(loss(zeros, dtrain)[0].copy())

    xgb.cv({}, dtrain, 1, obj=loss, callbacks=[Calls()], fpreproc=lambda *fold: Calls().after_iteration() or fold)
    assert_array_equal(found, [loss(zeros, dtrain)[0]] * 7)


@pytest.mark.parametrize("train", [lgb.train, fo.lightgbm.train, fo.lightgbm.cv])
@pytest.mark.parametrize("name", ["num_machines", "num_machine"])
def test_several_of_lightgbms_machines_are_refused(train, name):
    with pytest.raises(ValueError, match="num_machines=2.*fastobj.dask.train"):
        train(QUIET | {"objective": fo.Huber(), name: 2}, lgb.Dataset(X, labels("real")), 2)


def test_and_so_is_a_list_of_them_before_any_is_reached():
    with pytest.raises(ValueError, match="num_machines=2"):
        fo.lightgbm.train({"machines": "127.0.0.1:12400,127.0.0.1:12401"}, lgb.Dataset(X, X[:, 0]), obj=fo.Huber())
