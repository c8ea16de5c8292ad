"""Attributes that one of a library's objects has for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def undoing(own: dict[str, Any], names: Any) -> Callable[[], None]:
    """What puts these attributes back as they are now. It can be called again."""
    before = {name: own[name] for name in names & own.keys()}
    new = [*(names - before.keys())]

    def undo() -> None:
        for name in new:
            own.pop(name, None)
        own.update(before)

    return undo


@contextmanager
def overriding(target: Any, attributes: dict[str, Any]) -> Iterator[None]:
    """Give one object these attributes for a while."""
    undo = undoing(vars(target), attributes.keys())
    try:
        vars(target).update(attributes)
        yield
    finally:
        undo()
