"""A model of several outputs for one label predicts margins, so an attribute says what they mean."""

import json

import xgboost

from ... import distributions
from ..._model.description import describe
from ..._model.links import ELEMENTWISE, Link, OutputLinks

_ATTRIBUTE = "fastobj_outputs"


def store(booster: xgboost.Booster, link: Link) -> None:
    text = None
    if link.outputs.names:
        text = json.dumps({"distribution": link.family and link.family.name, "links": link.names_of_links})
    booster.set_attr(**{_ATTRIBUTE: text})


def link_of(booster: xgboost.Booster) -> Link | None:
    if (text := booster.attr(_ATTRIBUTE)) is None:
        return None
    stored = json.loads(text)
    if stored["distribution"] in distributions.__all__:
        return describe(getattr(distributions, stored["distribution"])()).link
    return OutputLinks.of({name: ELEMENTWISE[link] for name, link in stored["links"].items()})
