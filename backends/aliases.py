"""Keeping a released name alive after a rename."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def field_alias(old: str, new: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass's field `new` be given and read as `old` too.

    If both are given, `old` wins: `dataclasses.replace(x, old=...)` passes both.
    """

    def decorate(cls: Any) -> Any:
        init = cls.__init__

        @functools.wraps(init)
        def init_with_alias(self: object, *args: Any, **kwargs: Any) -> None:
            if old in kwargs:
                kwargs[new] = kwargs.pop(old)
            init(self, *args, **kwargs)

        cls.__init__ = init_with_alias
        setattr(cls, old, property(lambda self: getattr(self, new), doc=f"An alias of `{new}`."))
        return cls

    return decorate
