"""What losses and metrics share as values: equality, printing, copying and stored forms that last."""

import dataclasses
import itertools
import numbers
import pkgutil
import sys
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

import numpy as np

from .plain_data import plain_copy
from .public_paths import stored
from .ranges import Range

# By a path such as `fastobj.Gamma` or `fastobj.metrics.MAE`, which leaves out private modules; and the other way.
_CLASSES: dict[str, type["Immutable"]] = {}
_PATHS: dict[type, str] = {}
# These parameters come after a class's own.
_OF_BASE_CLASSES = ("by", "link")


@stored
def restore(path: str, parameters: dict[str, Any]) -> "Immutable":
    """Rebuild a pickled value."""
    if path not in _CLASSES:  # its module is imported on first use
        pkgutil.resolve_name(path)
    return _CLASSES[path](**parameters)


def public_name(value: Any) -> str:
    """The name of a value's class, such as `distributions.Gamma`. Unlike `isinstance`, this imports no class."""
    return _PATHS.get(type(value), "").removeprefix("fastobj.")


def _by_name(cls: Any, values: Sequence[Any]) -> str:
    """The call that was probably meant. Values that no parameter could take are data."""
    names = [field.name for field in dataclasses.fields(cls) if field.name[0] != "_" and field.name != "n_threads"]
    names.sort(key=_OF_BASE_CLASSES.__contains__)
    if len(values) > len(names) or any(hasattr(value, "__array__") and np.ndim(value) for value in values):
        return f"{cls.__name__}()(y, prediction)"
    return f"{cls.__name__}({', '.join(f'{name}={value!r:.40}' for name, value in zip(names, values, strict=False))})"


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class _Frozen:
    """Makes each subclass a frozen dataclass with keyword-only fields."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


class Immutable(_Frozen):
    n_threads: int | None = None

    # The numeric parameters, each with the values it may take.
    _ranges: ClassVar[dict[str, Range]] = {}
    # Parameters that few need, and that are printed only if they are not at their defaults.
    _rare: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        package = ".".join(itertools.takewhile(lambda part: not part.startswith("_"), cls.__module__.split(".")))
        path, is_ours = f"{package}.{cls.__qualname__}", package.partition(".")[0] == "fastobj"
        if _CLASSES.setdefault(path, cls) is not cls and is_ours:
            raise TypeError(f"{cls.__module__} and {_CLASSES[path].__module__} would both be pickled as {path}")
        _CLASSES[path], _PATHS[cls] = cls, path
        if is_ours and cls.__name__ in getattr(sys.modules[package], "__all__", ()):
            cls.__module__ = package  # by which a pickle names the class itself

    if not TYPE_CHECKING:  # which is to see each class's own parameters

        def __new__(cls, *by_position: Any, **_: Any) -> Self:
            if by_position:
                raise TypeError(f"{cls.__name__} takes only parameters, by name. Write {_by_name(cls, by_position)}")
            return super().__new__(cls)

    def __post_init__(self) -> None:
        if self.n_threads is not None:
            self._set(n_threads=self._whole_number("n_threads", self.n_threads, least=1))
        for name, allowed in self._ranges.items():
            self._set(**{name: self._number(name, getattr(self, name), allowed)})

    def _description(self) -> Any:
        # Before Python 3.12 a `cached_property` takes a lock, which a forked child could inherit for good.
        return vars(self).get("_described") or vars(self).setdefault("_described", self._describe())

    def _describe(self) -> Any:
        raise NotImplementedError

    def _common_traits(self) -> dict[str, Any]:
        """The fields that every description has."""
        return {"title": repr(self), "name": self._name, "parameters": self._parameters(), "n_threads": self.n_threads}

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def _number(self, name: str, value: Any, allowed: Range) -> float:
        if not isinstance(value, numbers.Real) or not allowed.holds(float(value)):
            raise ValueError(f"{type(self).__name__}: {name} must be {allowed}, got {value!r}")
        return float(value)

    def _whole_number(self, name: str, value: Any, least: int, most: int = sys.maxsize) -> int:
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise ValueError(f"{type(self).__name__}: {name} must be an integer from {least} up, got {value!r}")
        if int(value) > most:
            raise ValueError(f"{type(self).__name__}: {name} is {value:,}, and the limit is {most:,}")
        return int(value)

    def _flag(self, name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{self._name}: {name} must be True or False, got {value!r}")
        return bool(value)

    def _choice(self, name: str, choices: Collection[Any]) -> None:
        value = self._fields()[name]
        if not isinstance(value, Hashable) or value not in choices:
            raise ValueError(f"{type(self).__name__}: {name} must be one of {list(choices)}, got {value!r}")

    def _fields(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _parameters(self) -> dict[str, Any]:
        """The arguments that affect results, as the user names them."""
        given = {name: value for name, value in self._fields().items() if name != "n_threads" and name[0] != "_"}
        return dict(sorted(given.items(), key=lambda item: item[0] in _OF_BASE_CLASSES))

    def _arguments(self) -> Sequence[Any]:
        """What the formulas take after the score and the label."""
        return [getattr(self, name) for name in self._ranges]

    def _identity(self) -> Any:
        return self._parameters()

    @property
    def _name(self) -> str:
        return type(self).__name__

    def replace(self, **parameters: Any) -> Self:
        """A copy with some parameters changed."""
        return self._copy_with(**parameters)

    def _copy_with(self, **fields: Any) -> Self:
        return type(self)(**self._fields() | fields)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON or YAML, from which `fastobj.from_dict` makes an equal value in any process."""
        try:
            entries = self._entries() | {key: value for key, value in self._settings().items() if value is not None}
            return plain_copy(entries)
        except ValueError as error:
            raise ValueError(f"{self} has no JSON form: {error}") from None

    def _entries(self) -> dict[str, Any]:
        if not _PATHS[type(self)].startswith("fastobj."):
            raise ValueError("it is of a Python class of your own")
        return {"name": public_name(self)} | self._parameters()

    def _settings(self) -> dict[str, Any]:
        """The entries that are written only if they are set."""
        return {"n_threads": self.n_threads}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Immutable):
            return NotImplemented
        return type(self) is type(other) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((self._name, frozenset(v for v in self._parameters().values() if isinstance(v, numbers.Real))))

    def __repr__(self) -> str:
        usual = [name for name in self._rare if getattr(self, name) == getattr(type(self), name)]
        shown = {name: value for name, value in self._parameters().items() if name not in usual}
        shown |= {"n_threads": self.n_threads} if self.n_threads else {}
        return f"{self._name}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (_PATHS[type(self)], self._fields())

    def __sklearn_clone__(self) -> Self:
        return self.replace()
