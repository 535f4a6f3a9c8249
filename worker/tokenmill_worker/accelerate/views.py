"""A view is a second face of an object: it has the same attributes, and a subclass with some faster methods.

    view_of(qwen, FastTokenizer)    # its classes are Qwen2Tokenizer, FastTokenizer, TokenizersBackend, ...

The faster methods come just before the library's base class, so whatever the object's own class overrides still runs.
"""

from functools import cache
from typing import Any, TypeVar


class View:
    """The base of each class of faster methods. What such a class keeps goes in slots, apart from the attributes."""

    __slots__ = ()
    original_class: type


AnyView = TypeVar("AnyView", bound=View)


def view_of(original: Any, faster: type[AnyView]) -> AnyView:
    view = empty_view(type(original), faster)
    object.__setattr__(view, "__dict__", vars(original))
    return view


def empty_view(kind: type, faster: type[AnyView]) -> AnyView:
    view: AnyView = object.__new__(_view_class((kind, faster)))
    return view


@cache
def _view_class(classes: tuple[type, type]) -> Any:
    kind, faster = classes
    bases = (faster,) if issubclass(faster, kind) else (kind, faster)
    # Libraries save `self.__class__` by its name and module, and make new objects of it.
    members = {"original_class": kind, "__class__": property(lambda _: kind), "__module__": __name__}
    return type(kind.__name__, bases, members)
