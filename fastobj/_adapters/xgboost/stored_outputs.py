"""A model of several outputs for one label predicts margins, so an attribute says what they mean."""

import json

import xgboost

from ... import distributions
from ..._core.description import describe
from ..._core.links import ELEMENTWISE, Link, Several

_ATTRIBUTE = "fastobj_outputs"


def store(booster: xgboost.Booster, link: Link) -> None:
    text = None
    if isinstance(link, Several):
        text = json.dumps({"distribution": link.family and link.family.name, "links": link.names_of_links})
    booster.set_attr(**{_ATTRIBUTE: text})


def link_of(booster: xgboost.Booster) -> Several | None:
    if (text := booster.attr(_ATTRIBUTE)) is None:
        return None
    stored = json.loads(text)
    if stored["distribution"] in distributions.__all__:
        return describe(getattr(distributions, stored["distribution"])()).link  # type: ignore[return-value]
    return Several.of({name: ELEMENTWISE[link] for name, link in stored["links"].items()})
