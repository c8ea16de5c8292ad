"""The JSON form: every loss and metric survives it, and no damage to it gets past `from_dict`."""

import copy
import importlib
import json
import pickle
import random

import numpy as np
import pytest

import fastobj as fo
from fastobj import metrics as m
from fastobj._custom.json_formula import MAX_STEPS
from fastobj._model.description import describe
from fastobj._model.plain_data import MAX_DEPTH
from tests.helpers.catalogue import VARIANTS
from tests.helpers.problems import OPTIONAL, run_python
from tests.stored.results import QUESTIONS
from tests.test_stored import STORED

pytestmark = pytest.mark.any_xgboost


@pytest.fixture(scope="module")
def values():
    """All of the catalogue and a custom one of each kind, each with the kind of question that it answers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(STORED)
        write = importlib.import_module("write")
    made = write.fixtures()
    made["custom-losses"] += [write.with_every_kind_of_parameter(), write.softmax_cost()._with_classes(4)]
    made["custom-losses"] += [write.special_functions(fit_spread=False).with_offset("cost")]
    made["metrics"] += [fo.Poisson().with_offset("cost").metric(m.MAE(), fo.Gamma().metric()), m.AUC(n_threads=1)]
    return [(kind, value) for kind in ("losses", "custom-losses", "metrics", "custom-metrics") for value in made[kind]]


def through_text(value):
    return fo.from_dict(json.loads(json.dumps(value.to_dict(), allow_nan=False, sort_keys=True)))


IN_A_NEW_PROCESS = """
    import json, pickle, sys
    import fastobj
    sys.path.insert(0, sys.argv[1])
    from results import QUESTIONS

    values = [(kind, fastobj.from_dict(data)) for kind, data in json.load(open("dicts.json"))]
    pickle.dump([(value, QUESTIONS[kind](value)) for kind, value in values], open("found.pickle", "wb"))
"""


def test_each_is_equal_and_has_the_same_values_in_a_new_process(values, tmp_path):
    names = {value.to_dict()["name"] for _, value in values}
    assert len(names) == 28 + len(fo.distributions.__all__) + len(m.__all__) + 4
    expected = [QUESTIONS[kind](value) for kind, value in values]
    (tmp_path / "dicts.json").write_text(json.dumps([(kind, one.to_dict()) for kind, one in values], allow_nan=False))
    run_python(IN_A_NEW_PROCESS, STORED, cwd=tmp_path)
    found = pickle.loads((tmp_path / "found.pickle").read_bytes())
    for (_, value), answer, (reopened, new_answer) in zip(values, expected, found, strict=True):
        assert reopened == value and reopened.n_threads == value.n_threads
        np.testing.assert_equal(new_answer, answer)


def test_a_store_that_sorts_keys_changes_nothing(values):
    for value in [value for _, value in values] + VARIANTS + [fo.Cox(by="site", entry="from"), m.NDCG(k=3)]:
        assert through_text(value) == value and hash(through_text(value)) == hash(value)


def test_people_may_write_less():
    assert fo.from_dict({"name": "Huber", "delta": 2}) == fo.Huber(delta=2)
    assert fo.Huber(delta=2).with_offset("o").to_dict() == {"name": "Huber", "delta": 2.0, "offset": "o"}
    assert fo.from_dict({"name": "MAE"}) == m.MAE() and fo.from_dict({"name": "Normal"}) == fo.distributions.Normal()
    assert fo.from_dict({"name": "Gamma"}) == fo.Gamma()
    as_yaml_has_it = {"name": "Softmax", "class_weight": {1: np.float32(2)}}
    assert fo.from_dict(as_yaml_has_it) == fo.Softmax(class_weight={1: 2})


@fo.custom_loss
def branching(y, margin, *, power=2, scale=1.0, shape=None):
    return scale * ((margin - y) ** 2 if power == 2 else np.abs(margin - y) ** power)


def test_a_parameter_can_be_edited_unless_it_shaped_the_formula():
    data = branching().to_dict()
    data["parameters"]["scale"] = 3
    assert fo.from_dict(data) == branching(scale=3) and fo.from_dict(data).value([0], [2]) == 12
    assert fo.from_dict(data).replace(scale=2, power=2) == branching(scale=2)
    with pytest.raises(ValueError, match="recorded for one value of power"):
        fo.from_dict(data).replace(power=3)
    data["parameters"]["power"] = 3
    with pytest.raises(ValueError, match="recorded with power=2"):
        fo.from_dict(data)


def test_an_array_is_a_parameter_too():
    loss = fo.custom_loss(link="softmax")(lambda y, prediction, *, costs: np.sum(prediction * (y @ costs), axis=1))
    priced = loss(costs=np.array([[0, 1], [5, 0]]))
    assert through_text(priced) == priced and through_text(priced).value([1], [[0, 0]]) == 2.5


class Mine(fo.Huber):
    pass


@pytest.mark.parametrize(
    "value, cause",
    [
        (fo.make_metric(np.dot, maximize=True), "dot.*make_metric"),
        (fo.Huber().metric(fo.make_metric(np.dot, maximize=True)), "dot.*make_metric"),
        (fo.custom_loss(intercept=np.mean)(lambda y, margin: (y - margin) ** 2)(), "intercept= is a Python function"),
        (branching(shape=np.exp), "the parameter 'shape'"),
        (Mine(), "Mine.* class of your own"),
    ],
)
def test_python_code_is_refused_by_name(value, cause):
    with pytest.raises(ValueError, match=cause):
        value.to_dict()


def custom(formula, **entries):
    return {"name": "custom_loss", "function": "f", "formula": formula} | entries


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def endless():
    data = {"name": "Loss.metric", "loss": {"name": "Huber"}, "metrics": []}
    data["metrics"].append(data)
    return data


def doubled(times):
    """As YAML's anchors can make it: small in memory, and huge when walked."""
    return [doubled(times - 1)] * 2 if times else [0.5] * 1000


SOFTMAX = {"link": "softmax", "implied_classes": 3}
NEGATIONS = [["margin"], *(["negative", place] for place in range(5000)), ["exp", 0], ["multiply", 5000, 5001]]


@pytest.mark.parametrize(
    "data, message",
    [
        ("Huber", "expected a dictionary"),
        ({"delta": 2}, "'name' is missing"),
        ({"name": "huber"}, "'huber'. Did you mean 'Huber'"),
        ({"name": "Huber", "detla": 2}, "no parameter 'detla'.*'delta'"),
        ({"name": "Huber", "_offset": "o"}, "no parameter '_offset'"),
        ({"name": "MAE", "offset": "o"}, "no parameter 'offset'"),
        ({"name": "Huber", "delta": "0.001"}, "delta must be .* got '0.001'"),
        ({"name": "Huber", "delta": 10**5000}, "limit of 1e300"),
        ({"name": "Cox", "by": 3}, "by takes"),
        ({"name": "NDCG", "k": 10**30}, "k is .* the limit"),
        ({"name": "Huber", "delta": np.exp}, "ufunc is no plain data"),
        ({"name": "x" * 10_001}, "limit of 10,000 characters"),
        ({"name": "Quantile", "alpha": nested(MAX_DEPTH)}, "limit of 32"),
        (endless(), "limit of 32"),
        ({"name": "Quantile", "alpha": doubled(28)}, "limit of 5,000,000"),
        ({"name": "Loss.metric", "loss": {"name": "Huber"}, "metrics": [{"name": "MAE"}] * 100}, "limit of 100"),
        ({"name": "Loss.metric", "loss": {"name": "MAE"}}, "must be a loss"),
        (custom([["margin"]] * (MAX_STEPS + 1)), "100,000 steps"),
        (custom([["margin"], ["system", 0]]), "step 1.*'system'.*no such operation"),
        (custom([["margin"], ["exp", 1]]), "1 is not the place of an earlier step"),
        (custom([["margin"], ["column", "cost"], ["add", 0, 1]]), "'cost'.*no such"),
        (custom([["margin"]], columns=["secant floor"]), "'secant floor', which is no name"),
        (custom([["margin"], ["invert", 0], ["as_number", 1]]), "must give a truth value"),
        (custom([["label"]]), "gradient is zero"),
        (custom([["margin"]], intercept=10**200), "intercept must be a finite margin"),
        (custom(NEGATIONS), "nested too deeply"),
        (custom([["margins"]], **SOFTMAX), "one number for each row"),
        (custom([["margins"], ["sum", 0, 900]], **SOFTMAX), "different numbers of classes: 3 and 900"),
        (custom([["margins"], ["constants", [1, 2]], ["add", 0, 1], ["sum", 2, None]], link="softmax"), "classes"),
        (custom([["margins"], ["product", 0, [[1, 2]] * 2], ["sum", 1, 2]], **SOFTMAX), "classes: 2 and 3"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_data_is_refused_with_the_cause(data, message):
    with pytest.raises(ValueError, match=f"from_dict: .*{message}"):
        fo.from_dict(data)


def test_nothing_that_the_data_names_is_imported():
    code = """
        import sys, fastobj
        fastobj.from_dict({"name": "Huber"})
        for name in ("this", "this.s", "fastobj.spark", "XGBRegressor", "train", "Loss", "metrics.FunctionMetric"):
            try:
                fastobj.from_dict({"name": name})
            except ValueError as error:
                assert repr(name) in str(error)
            else:
                raise AssertionError(name)
        assert not {"this", "fastobj.spark", "fastobj._adapters.xgboost.estimators"} & sys.modules.keys()
    """
    assert run_python(code, without=OPTIONAL) == ""


JUNK = [
    None, True, False, 0, 1, 2, 3, -1, 999, 2**40, 10**200, 0.5, -0.0, 1e308, float("nan"), float("inf"),
    "", " ", "inf", "y", "margin", "cost", "softmax", "log", "secant", "é:\n",
    [], [[]], [0], [1, 0], [0.1, 0.9], ["a", 1], [[1], [1, 2]],
    {}, {"0": 1}, {"a": {}}, {"tuple": 1}, {"number": "nan"}, {"mapping": [[[1], 2]]}, {"name": "Huber"},
]  # fmt: skip


def places_in(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places_in(data[key])


def damaged(data, others, chance):
    """With a few parts removed, nudged, or replaced by junk or by a part of this or another sound dictionary."""
    data = copy.deepcopy(data)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        if not (places := list(places_in(data))):
            break
        # Most places are in a formula, so the top gets a share of its own.
        parent, key = chance.choice(places if chance.random() < 0.7 else [(data, key) for key in data])
        source, source_key = chance.choice(list(places_in(chance.choice([data, chance.choice(others)]))))
        kind = chance.randrange(6)
        if kind == 0:
            del parent[key]
        elif kind == 1 and type(parent[key]) is int:
            parent[key] += chance.choice([-2, -1, 1])
        elif kind == 2 and isinstance(parent, dict):
            parent[str(source_key)] = copy.deepcopy(source[source_key])
        else:
            parent[key] = copy.deepcopy(chance.choice(JUNK) if kind < 4 else source[source_key])
    return data


def outcomes_of_damage(sound, seed, count):
    chance = random.Random(seed)
    custom_ones = [data for data in sound if "formula" in data]
    for _ in range(count):
        data = damaged(chance.choice(chance.choice([sound, custom_ones])), sound, chance)
        try:
            yield fo.from_dict(data)
        except ValueError as error:
            assert type(error) is ValueError and str(error).startswith("from_dict: ")
            cause = error.__context__.__traceback__
            while cause.tb_next:
                cause = cause.tb_next
            assert cause.tb_frame.f_globals["__name__"].startswith("fastobj"), data
            yield None


@pytest.mark.timeout(120)
def test_random_damage_gives_a_sound_value_or_our_own_error(values):
    outcomes = list(outcomes_of_damage([value.to_dict() for _, value in values], seed=0, count=4000))
    survivors = [value for value in outcomes if value is not None]
    assert 200 < len(survivors) < 2000
    assert all(describe(value).title and through_text(value) == value for value in survivors)
