"""How a spec declares a field. Flags, HTTP bodies, client methods and plans are all derived from this."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NamedTuple, Protocol, TypeVar, get_args

import msgspec
from msgspec import NODEFAULT, Meta

from tokenmill.documents import Document
from tokenmill.errors import UsageError
from tokenmill.wording import option

Positive = Annotated[int, Meta(gt=0)]
Natural = Annotated[int, Meta(ge=0)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]

PathOrURL = str | os.PathLike[str]
Item = TypeVar("Item")
_ONE_LOCATION, _MANY_LOCATIONS = "one location", "many locations"

if TYPE_CHECKING:
    Given = TypeVar("Given")
    Held = TypeVar("Held")

    class _Converted(Generic[Given, Held]):
        """Tells a type checker that callers may give more than a worker reads: a `Path` arrives as a `str`."""

        def __get__(self, spec: object, kind: object) -> Held: ...
        def __set__(self, spec: object, value: Given) -> None: ...

    class _Encoding(Protocol):
        """A `tiktoken.Encoding`."""

        def encode_ordinary(self, text: str) -> list[int]: ...

    Location = _Converted[PathOrURL, str]
    OptionalLocation = _Converted[PathOrURL | None, str | None]
    Locations = _Converted[PathOrURL | Iterable[PathOrURL], tuple[str, ...]]
    Model = _Converted[PathOrURL | _Encoding, str]
    OptionalModel = _Converted[PathOrURL | _Encoding | None, str | None]
    Documents = _Converted[Iterable[Any], list[Document]]
    IdLists = _Converted[Iterable[Iterable[int]], list[list[int]]]
    Several = _Converted[Sequence[Item], tuple[Item, ...]]
    OneOrSeveral = _Converted[str | Sequence[str], tuple[str, ...]]
    OptionalSeveral = _Converted[Sequence[Item] | None, tuple[Item, ...] | None]
else:
    # A client makes locations absolute, and a server holds them to its roots.
    Location = Annotated[str, _ONE_LOCATION]
    OptionalLocation = Annotated[str | None, _ONE_LOCATION]
    Locations = Annotated[str | tuple[str, ...], _MANY_LOCATIONS]
    # A location for local workers, and a served name on a fleet.
    Model = str
    OptionalModel = str | None
    Documents = list[Document]
    IdLists = list[list[int]]
    Several = tuple[Item, ...]
    # The spec makes a tuple of a single string.
    OneOrSeveral = str | tuple[str, ...]
    OptionalSeveral = tuple[Item, ...] | None

# A plan holds a field's "value", or the "content" that it names, such as a model's fingerprint. The step sees to that.
InPlan = Literal["value", "content", "no"]
# How the command line writes a value, where its type does not say: as "64MB", as "10B", as the name of a file that
# holds it, or as "a,b,c".
Written = Literal["size", "count", "file", "commas"]


class Declaration(NamedTuple):
    """The arguments of `declare`."""

    help: str
    default: Any
    default_factory: Any
    kw_only: bool
    metavar: str | None
    flag: str | None
    written: Written | None
    group: str | None
    either: str | None
    in_plan: InPlan
    python_only: bool


def declare(
    help: str,
    *,
    default: Any = NODEFAULT,
    default_factory: Any = NODEFAULT,
    kw_only: bool = True,
    metavar: str | None = None,
    flag: str | None = None,
    written: Written | None = None,
    group: str | None = None,
    either: str | None = None,
    in_plan: InPlan = "value",
    python_only: bool = False,
) -> Any:
    """A field of a spec. Its type and limits are its annotation.

    With `kw_only=False` it is a method's first argument, and a command's. `flag` replaces the one that its name gives.
    `group` is its heading in the help. A command takes only one of the flags that have the same `either`.
    """
    return Declaration(
        help, default, default_factory, kw_only, metavar, flag, written, group, either, in_plan, python_only
    )


class Field(NamedTuple):
    name: str
    type: Any
    declared: Declaration

    @property
    def is_required(self) -> bool:
        return self.declared.default is NODEFAULT and self.declared.default_factory is NODEFAULT

    @property
    def default(self) -> Any:
        factory = self.declared.default_factory
        return self.declared.default if factory is NODEFAULT else factory()

    @property
    def is_location(self) -> bool:
        return _ONE_LOCATION in get_args(self.type) or self.has_many_locations

    @property
    def has_many_locations(self) -> bool:
        return _MANY_LOCATIONS in get_args(self.type)

    @property
    def flag(self) -> str:
        return self.declared.flag or plain_flag(self.name)

    def check(self, value: object) -> None:
        try:
            msgspec.convert(value, self.type)
        except msgspec.ValidationError as error:
            raise UsageError(f"{option(self.name)} is not valid: {error}.") from None


def plain_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
