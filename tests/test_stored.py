"""What users have stored must open in every later release. Add files to `stored/`; never rewrite one."""

import hashlib
import importlib
import json
import os
import pickle
import pickletools
import re
import shutil
import sys
from pathlib import Path

import cloudpickle
import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose

import fastobj
from fastobj import _released
from fastobj._model import immutable
from tests.helpers import ROOT
from tests.helpers.catalogue import DISTRIBUTIONS, EVERY_LOSS, EVERY_METRIC, LOSSES, METRICS, VARIANTS
from tests.helpers.problems import OPTIONAL, run_python
from tests.helpers.references import XGBOOST
from tests.stored.results import QUESTIONS, of_loss, of_saved_model
from tests.test_docs import NEEDS, SNIPPETS, run_code

STORED = Path(__file__).parent / "stored"
# Their Hessians are the built-in's, which XGBoost 3.5 changed.
FOLLOWS_XGBOOST = ("Poisson", "Gamma", "Tweedie", "Softmax")
# They train with another now, as the changelog says: the first since 0.3, and the concave formula since 0.4.
NEW_HESSIAN = ("Quantile(", "overshoot(", "(NegativeBinomial(dispersion=1.0) + 0.5 * overshoot(")
# Since 0.4 weights act inside their sums over all rows. So they are held to what they computed without any.
SUM_OVER_ALL_ROWS = ("across_rows(", "across_targets(")
# Of each release's folder. Change one only to add files, or with a new release.
DIGESTS = {"0.1": "e2ecc6e09fc05211", "0.2": "ef294bbf0787a968", "0.3": "be83b1de6c388118"}
# They show how to add a loss to the package, with modules that are private.
PRIVATE_RECIPES = ("architecture.md", "docs/architecture.md", "docs/contributing/adding-a-loss.md")


def name_of(path):
    return path.relative_to(STORED).as_posix()


def files_in(folder):
    """In one order on every system. Windows' paths would sort with no regard to case."""
    return sorted((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.parts)


def writer_of(path):
    python, xgboost = re.findall(r"(\d+)\.(\d+)[\d.]*", path.parent.name)
    return tuple(map(int, python)), tuple(map(int, xgboost))


def has_our_hessians(path):
    return (writer_of(path)[1] >= (3, 5)) == (XGBOOST >= (3, 5))


def can_open(path):
    """Pickled code needs the Python that wrote it, and a pickled model an XGBoost that is no older.

    XGBoost 3.5 pickles its random numbers' state as Linux's C++ library writes it, which others cannot read.
    """
    python, xgboost = writer_of(path)
    if path.stem.endswith("with-code"):
        return python == sys.version_info[:2]
    if path.stem.endswith("with-models"):
        return xgboost <= XGBOOST and (xgboost < (3, 5) or sys.platform == "linux")
    return True


FIXTURES = [path for path in sorted(STORED.glob("*/*/*.pickle")) if can_open(path)]


def assert_same(found, expected, same_hessians):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        moved = not same_hessians and expected.get("repr", "").startswith(FOLLOWS_XGBOOST)
        changed = ["hessian", "training hessian"] * moved
        if expected.get("repr", "").startswith(NEW_HESSIAN):
            changed = ["hessian", "training hessian", "training gradient"]  # which has the factor c
        if expected.get("repr", "").startswith(SUM_OVER_ALL_ROWS):
            changed = expected.keys() - {"repr", "prediction"}
        for key in (key for key in expected if key not in changed):
            assert_same(found[key], expected[key], same_hessians)
    elif np.asarray(expected).dtype.kind == "f":
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, rtol=2e-6, atol=1e-9, equal_nan=False)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, same_hessians)
    else:
        assert found == expected


@pytest.mark.filterwarnings("ignore:.*If you are loading a serialized model")
@pytest.mark.parametrize("path", FIXTURES, ids=name_of)
def test_opens_and_computes_what_it_did_for_its_writer(path):
    answers = [json.loads(line) for line in path.with_suffix(".jsonl").read_text().splitlines()]
    objects = pickle.loads(path.read_bytes())
    assert objects
    for value, expected in zip(objects, answers, strict=True):
        assert_same(QUESTIONS[path.stem](value), expected, has_our_hessians(path))


def public_names():
    modules = [fastobj, fastobj.metrics, fastobj.distributions, fastobj.dask, fastobj.lightgbm]
    found = [getattr(module, name) for module in modules for name in module.__all__]
    return [one for one in found if callable(one)]


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*/references*.pickle")), ids=name_of)
def test_a_stored_function_or_class_is_the_public_one(path):
    """The answers above say nothing of the distributions, nor tell one from the loss of its name."""
    opened = pickle.loads(path.read_bytes())
    assert len(set(opened)) == len(opened) and set(opened) <= set(public_names())


@pytest.mark.parametrize("answers", sorted(STORED.glob("*/*/models.json")), ids=name_of)
def test_saved_models_predict_what_they_did_for_their_writer(answers):
    expected, files = json.loads(answers.read_text()), files_in(answers.with_suffix(""))
    assert [path.name for path in files] == list(expected)
    for path in files:
        if path.name.startswith("lightgbm") or writer_of(answers)[1] <= XGBOOST:
            assert_same(of_saved_model(path), expected[path.name], same_hessians=True)


@pytest.mark.any_xgboost
def test_the_writer_would_store_all_that_is_public_now(monkeypatch):
    monkeypatch.syspath_prepend(STORED)
    fixtures = importlib.import_module("write").fixtures()
    assert fixtures.keys() == QUESTIONS.keys()
    assert {*fixtures["references"], *fixtures["references-to-extras"]} == set(public_names())
    classes = {one for one in public_names() if isinstance(one, type)} - {fastobj.Loss, fastobj.Metric}
    assert classes - {type(value) for values in fixtures.values() for value in values} == set()
    for kind in ("losses", "metrics", "custom-losses", "references", "estimators-with-models"):
        for value, reopened in zip(fixtures[kind], pickle.loads(pickle.dumps(fixtures[kind])), strict=True):
            np.testing.assert_equal(QUESTIONS[kind](reopened), QUESTIONS[kind](value))


@pytest.mark.any_xgboost
def test_no_fixture_is_changed_or_lost():
    def digest(folder):
        contents = (path.relative_to(folder).as_posix().encode() + path.read_bytes() for path in files_in(folder))
        return hashlib.sha256(b"".join(contents)).hexdigest()[:16]

    assert {folder.name: digest(folder) for folder in STORED.glob("[0-9]*")} == DIGESTS


def words_in(pickled):
    """Among them are the modules and names that it imports. This needs neither its Python nor its XGBoost."""
    arguments = [argument for _, argument, _ in pickletools.genops(pickled)]
    inner = [one for one in arguments if isinstance(one, bytes) and re.fullmatch(rb"\x80[\x04\x05].*\.", one, re.S)]
    return {argument for argument in arguments if isinstance(argument, str)}.union(*map(words_in, inner))


def is_private(word):
    return bool(re.fullmatch(r"fastobj(\.\w+)*\._[\w.]+|fastobj_kernels[\w.]*", word))


@pytest.mark.any_xgboost
def test_the_old_paths_are_those_of_the_fixtures():
    named = {word for path in STORED.glob("**/*.pickle") for word in words_in(path.read_bytes()) if is_private(word)}
    with_parents = {word.rsplit(".", depth)[0] for word in named for depth in range(3)}
    assert {path for path in with_parents if is_private(path)} == _released.PATHS


@pytest.mark.any_xgboost
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps], ids=["pickle", "cloudpickle"])
def test_new_pickles_name_public_paths_alone(dumps, monkeypatch):
    monkeypatch.syspath_prepend(STORED)
    fixtures, total = importlib.import_module("write").fixtures(), fastobj.Huber() + fastobj.Fair()
    for kind, values in (fixtures | {"sums": [total, total.metric()]}).items():
        write = cloudpickle.dumps if kind.endswith("with-code") else dumps
        assert [word for word in words_in(write(values)) if is_private(word)] == [], kind


@pytest.mark.any_xgboost
def test_a_released_module_may_move(tmp_path):
    shutil.copytree(ROOT / "fastobj", tmp_path / "fastobj", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "fastobj/_losses/robust.py").rename(tmp_path / "fastobj/_losses/sturdy.py")
    listing = tmp_path / "fastobj/_losses/__init__.py"
    listing.write_text(listing.read_text().replace('"robust"', '"sturdy"'))
    code = (
        "import pickle; print(pickle.loads(b'cfastobj._losses.robust\\nHuber\\n.')(), sys.modules['fastobj'].__file__)"
    )
    assert run_python(code, cwd=tmp_path, without=OPTIONAL).startswith(f"Huber(delta=1.0) {tmp_path}")


@pytest.mark.parametrize(
    "release, kind", [("0.1", "losses"), ("0.1", "custom-losses"), ("0.1", "folds-with-models"), ("0.2", "losses")]
)
def test_opens_before_fastobj_is_imported(release, kind):
    path = next(path for path in FIXTURES if (path.parents[1].name, path.stem) == (release, kind))
    code = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))))"
    assert int(run_python(code, path, without=OPTIONAL)) == len(path.with_suffix(".jsonl").read_text().splitlines())


def released_snippets():
    """Each once, unless today's docs still have it, and so run it."""
    found = {}
    for path in sorted(STORED.glob("*/snippets.json")):
        for page, code in json.loads(path.read_text()).items():
            if page not in PRIVATE_RECIPES and not any(code in current for current in SNIPPETS.values()):
                is_slow = "LocalCluster" in code or "perf_counter" in code
                marks = [pytest.mark.slow] if is_slow else NEEDS.get(page, [])
                found[code] = pytest.param(code, id=f"{path.parent.name}/{page}", marks=marks)
    return list(found.values())


@pytest.mark.parametrize("code", released_snippets())
def test_released_snippets_that_have_left_the_docs_still_run(code, tmp_path, monkeypatch):
    # One of them is a benchmark of thousands of rounds. Their first twenty make every call that the rest would.
    if "perf_counter" in code:
        train = xgboost.train
        monkeypatch.setattr(
            xgboost, "train", lambda params, data, n=10, **rest: train(params, data, min(n, 20), **rest)
        )
    run_code(code, tmp_path)


def holds_all_of(found, stored):
    """A later release may write more entries, in a sum's terms too."""
    if isinstance(stored, dict):
        return all(key in found and holds_all_of(found[key], item) for key, item in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds_all_of, found, stored))
    return found == stored


@pytest.mark.parametrize("path", sorted(STORED.glob("*/dicts*.jsonl")), ids=name_of)
def test_json_forms_open_and_compute_what_they_did_for_their_writer(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line in lines:
        value = fastobj.from_dict(line["dict"])
        assert_same(QUESTIONS[line["kind"]](value), line["answer"], same_hessians=XGBOOST >= (3, 5))
        assert holds_all_of(value.to_dict(), line["dict"])


def test_sums_over_all_rows_compute_what_they_did_where_there_are_no_weights():
    answers, compared = json.loads((STORED / "0.3/without-weights.json").read_text()), 0
    for loss in pickle.loads((STORED / "0.3/python3.11-xgboost2.1.4/custom-losses.pickle").read_bytes()):
        if repr(loss).startswith(SUM_OVER_ALL_ROWS):
            found, compared = of_loss(loss, is_weighted=False), compared + 1
            for key in ("value", "intercept", "gradient"):
                assert_same(found[key], answers[repr(loss)][key], same_hessians=True)
    assert compared == len(SUM_OVER_ALL_ROWS)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/dicts.jsonl")), ids=name_of)
def test_stored_models_have_their_loss(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    loss = next(fastobj.from_dict(line["dict"]) for line in lines if line["dict"].get("function") == "overshoot")
    assert fastobj.loss_of(lightgbm.Booster(model_file=path.with_name("model-with-loss.txt"))) == loss
    if XGBOOST >= (3, 5):
        assert fastobj.loss_of(xgboost.Booster(model_file=path.with_name("model-with-loss.json"))) == loss


def stored(name):
    return pickle.loads((STORED / "0.1" / name).read_bytes())


def test_losses_and_metrics_equal_new_ones():
    values = stored("catalogue-0.1.pickle")
    assert len(values) == 60 and set(values) <= {*LOSSES, *VARIANTS, *METRICS}


def test_custom_formulas_take_new_parameters():
    loss, metric = stored("custom-0.1.pickle")
    assert repr(metric) == "overshoot(penalty=3.0).metric(within(share=0.1))" and metric.maximize
    assert loss.replace(penalty=4).value([0, 0], [1, -2], row_data={"cost": [10, 1]}) == pytest.approx(22)
    assert metric([1, 1], [0.05, 1]) == 0.5


def test_an_estimator_fits_again():
    model = stored("estimator-0.1.pickle")
    assert type(model) is fastobj.XGBRegressor and model.objective == fastobj.Tweedie(power=1.2)
    assert model.eval_metric == fastobj.metrics.MAE()
    # XGBoost's own attributes suit only the version that wrote them.
    vars(model).update(vars(fastobj.XGBRegressor()) | vars(model))
    assert model.fit([[0], [1]], [4, 4]).predict([[0]]) == pytest.approx(4)
    assert fastobj.loss_of(model) == fastobj.Tweedie(power=1.2)


def namesake(base, module):
    return type("Gamma", (base,), {"__module__": module})


def test_classes_of_one_name_unpickle_as_themselves(monkeypatch):
    monkeypatch.setattr(immutable, "_CLASSES", dict(immutable._CLASSES))
    metric = namesake(fastobj.Metric, "fastobj.metrics._deviances")
    for cls in (fastobj.Gamma, metric, fastobj.distributions.Gamma):
        assert type(pickle.loads(pickle.dumps(cls()))) is cls
    assert fastobj.Gamma() in stored("catalogue-0.1.pickle")
    with pytest.raises(TypeError, match="would both be pickled as fastobj.Gamma"):
        namesake(fastobj.Loss, "fastobj._losses.other")


OPEN_EACH_ALONE = """
    import os, pickle, sys
    import fastobj

    assert "fastobj._losses.robust" not in sys.modules
    for stored in pickle.loads(open(sys.argv[1], "rb").read()):
        if os.fork() == 0:
            pickle.loads(stored)
            os._exit(0)
        assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_opens_in_a_process_that_has_imported_no_part_yet(tmp_path):
    made = [fastobj.make_metric(np.dot, maximize=True), fastobj.Cox().metric(), fastobj.metrics.MAE().scorer()]
    values = [*EVERY_LOSS, *EVERY_METRIC, *DISTRIBUTIONS, *made, fastobj.custom_loss(lambda y, margin: margin - y)()]
    # What opens depends on the modules that a pickle names, so one for each module and each release's sort will do.
    by_module = {getattr(value, "_describe", value).__module__: pickle.dumps(value) for value in values}
    released = {(path.parents[1], path.stem): path.read_bytes() for path in FIXTURES if "with-models" not in path.stem}
    (tmp_path / "all").write_bytes(pickle.dumps([*by_module.values(), *released.values()]))
    assert len(released) > 3 and run_python(OPEN_EACH_ALONE, tmp_path / "all") == ""


@pytest.mark.parametrize(("stored", "spread"), [(1, "sigma"), (None, None)])
def test_a_stored_definition_keeps_its_spread(stored, spread):
    def normal(mu, sigma, y):
        return np.log(sigma) + 0.5 * ((y - mu) / sigma) ** 2

    old, new = (fastobj.custom_loss(outputs={"mu": "identity", "sigma": "log"}, spread=spread)(normal) for _ in "ab")
    # A definition is pickled as its attributes, and 0.3 wrote these options.
    old._options = {
        "link": (("mu", "identity"), ("sigma", "log")),
        "labels": (-np.inf, np.inf),
        "intercept": None,
        "hessian": "auto",
        "spread": stored,
        "fit_spread": True,
    }
    assert old() == new()
    assert pickle.loads(pickle.dumps(old())) == new()
    assert ("fit_spread" in repr(old())) == (spread is not None)
