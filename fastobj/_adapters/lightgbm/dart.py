"""The scores of the training set under `boosting="dart"`.

To show them, LightGBM first drops the next round's trees. The scores then lack those trees, and if no round follows,
so does the model. A copy of the rows, as one more validation set, has them all.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from .. import settings
from ..overriding import overriding
from . import internals
from .held_out import Hook

_NAME_OF_COPY = "fastobj's copy of the training set"


def copy_of_training_set(booster: Any) -> Any:
    if _NAME_OF_COPY not in booster.name_valid_sets:
        booster.add_valid(booster.train_set.subset(range(booster.train_set.num_data())), _NAME_OF_COPY)
    return booster.valid_sets[booster.name_valid_sets.index(_NAME_OF_COPY)]


def restart_random_numbers(booster: Any) -> None:
    """Before a custom objective's first round, a flag that LightGBM has never set decides whether it draws one."""
    booster.reset_parameter({"boosting": "dart"})


def _eval_train(booster: Any, feval: Any = None) -> list[Any]:
    """The metrics get the training set itself, which has the attached columns."""
    on_original = [lambda scores, _, one=one: one(scores, booster.train_set) for one in settings.as_list(feval)]
    return booster.eval(copy_of_training_set(booster), internals.name_of_training_set(booster), on_original)


def _eval_valid(booster: Any, feval: Any = None) -> list[Any]:
    if _NAME_OF_COPY not in booster.name_valid_sets:
        return type(booster).eval_valid(booster, feval)
    named = [*zip(booster.valid_sets, booster.name_valid_sets, strict=True)]
    return [result for data, name in named if name != _NAME_OF_COPY for result in booster.eval(data, name, feval)]


def evaluations(booster: Any) -> dict[str, Callable[..., list[Any]]]:
    """What is to stand in for these methods of the booster."""
    return {"eval_train": partial(_eval_train, booster), "eval_valid": partial(_eval_valid, booster)}


def hooks(until_evaluated: ExitStack) -> list[Hook]:
    """They give a booster those methods for each round."""

    def patch(env: Any) -> None:
        for booster in internals.boosters_in(env.model):
            until_evaluated.enter_context(overriding(booster, evaluations(booster)))

    return [Hook(patch, math.inf, before_iteration=True), Hook(lambda _: until_evaluated.close(), -math.inf)]
