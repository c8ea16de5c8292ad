"""Completes what mkdocstrings reads from the source, for the API reference."""

import dataclasses
import pkgutil

import griffe

import fastobj

KEYWORD_ONLY = griffe.ParameterKind.keyword_only


def show_constructor(documented, cls):
    """`Immutable` makes each subclass a dataclass as it is defined, which the source does not show."""
    fields = [field for field in dataclasses.fields(cls) if not field.name.startswith("_")]
    fields.sort(key=lambda field: field.name == "n_threads")
    parameters = [griffe.Parameter("self")]
    for field in fields:
        annotation = documented.all_members[field.name].annotation
        parameters.append(
            griffe.Parameter(field.name, annotation=annotation, kind=KEYWORD_ONLY, default=repr(field.default))
        )
        documented.members.pop(field.name, None)
    documented.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))


def show_methods_of_private_bases(documented):
    """Those of `Loss` and `Metric` stand once, under these two."""
    shown_once = {} if documented.name in ("Loss", "Metric") else {*dir(fastobj.Loss), *dir(fastobj.Metric)}
    for name, member in documented.inherited_members.items():
        if member.has_docstring and name not in shown_once:
            documented.members[name] = member


class Complete(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for module in (pkg, pkg["metrics"], pkg["distributions"], pkg["lightgbm"]):
            for documented in (module[name].final_target for name in module.exports if module[name].is_alias):
                if not documented.is_class:
                    continue
                show_methods_of_private_bases(documented)
                if any(base.name in ("Loss", "Metric") for base in documented.mro()):
                    show_constructor(documented, pkgutil.resolve_name(documented.path))
