"""What every spec has, and what every long job's has."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, dataclass_transform

import msgspec
from msgspec import NODEFAULT, Struct, StructMeta
from msgspec.structs import force_setattr

from tokenmill.errors import UsageError
from tokenmill.jobs.fields import Declaration, Field, declare
from tokenmill.wording import option


def new_run() -> str:
    """Names one submission, and says when it was made. `overwrite` replaces only the work of earlier runs."""
    return f"{time.time_ns():016x}{os.urandom(4).hex()}"


def is_earlier(run: str, other: str) -> bool:
    # A shorter name holds no time: a plan of release 0.1.0 has one.
    return (len(run), run) < (len(other), other)


class _SpecMeta(StructMeta):
    """Keeps what `declare` was told of each field, and hands msgspec the default."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **config: Any) -> Any:
        declared = {field: value for field, value in members.items() if isinstance(value, Declaration)}
        for field, each in declared.items():
            has_factory = each.default_factory is not NODEFAULT
            members[field] = msgspec.field(default_factory=each.default_factory) if has_factory else each.default
        inherited = {field: each for base in reversed(bases) for field, each in getattr(base, "_declared", {}).items()}
        members["_declared"] = inherited | declared
        # msgspec decides this for a whole class, so a first argument often has a small class of its own.
        kw_only = all(each.kw_only for each in declared.values())
        # Frozen here, where mypy does not see it: in a frozen class it reads an inherited location as a `Path` again.
        return super().__new__(cls, name, bases, members, kw_only=kw_only, frozen=True, **config)


@dataclass_transform(kw_only_default=True, field_specifiers=(declare,))
class BaseSpec(Struct, metaclass=_SpecMeta, forbid_unknown_fields=True, tag_field="kind"):
    """A subclass's `tag` is its kind, and its docstring is that of the clients' methods."""

    _declared: ClassVar[dict[str, Declaration]]
    # Whether it goes first to a worker that runs the model's weights.
    needs_weights: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return kind_of(type(self))

    @classmethod
    @cache
    def location_fields(cls) -> list[Field]:
        return [field for field in fields_of(cls).values() if field.is_location]


class LongSpec(BaseSpec):
    """A job that writes a folder."""

    def __post_init__(self) -> None:
        for field in self.location_fields():
            if field.has_many_locations:
                force_setattr(self, field.name, _as_tuple(field, getattr(self, field.name)))

    def check(self) -> None:
        """Refuse a wrong option now, not when a worker comes to it. A subclass adds those that do not go together."""
        for field in fields_of(type(self)).values():
            field.check(getattr(self, field.name))

    def default_model(self) -> str | None:
        """For a job that needs a model and was given none. The client asks, since a job goes to its model's workers."""
        return None

    def plan_options(self) -> dict[str, Any]:
        """The values that change what the job writes, as JSON gives them back from a stored plan."""
        names = [field.name for field in fields_of(type(self)).values() if field.declared.in_plan == "value"]
        options: dict[str, Any] = msgspec.json.decode(
            msgspec.json.encode({name: getattr(self, name) for name in names})
        )
        return options


class FolderSpec(LongSpec):
    """A job that owns its folder, and resumes there."""

    overwrite: bool = declare("replace what tokenmill wrote there, and start again", default=False, in_plan="no")
    run: str = declare("names this submission", default_factory=new_run, in_plan="no", python_only=True)


def kind_of(spec: type[BaseSpec]) -> str:
    return str(spec.__struct_config__.tag)


@cache
def fields_of(spec: type[BaseSpec]) -> dict[str, Field]:
    return {each.name: Field(each.name, each.type, spec._declared[each.name]) for each in msgspec.structs.fields(spec)}


def locations_of(spec: BaseSpec) -> Iterator[str]:
    for field in spec.location_fields():
        if value := getattr(spec, field.name):
            yield from value if field.has_many_locations else [value]


def model_of(spec: BaseSpec) -> str | None:
    model: str | None = getattr(spec, "model", None)
    return model


def _as_tuple(field: Field, given: object) -> tuple[object, ...]:
    if isinstance(given, str | os.PathLike):
        return (given,)
    if not isinstance(given, Iterable) or isinstance(given, bytes | Mapping):
        raise UsageError(f"{option(field.name)} must be a path, a URL or a list of them, not {given!r}.")
    if not (locations := tuple(given)) and field.is_required:
        raise UsageError(f"{option(field.name)} is empty. Give a path or a URL.")
    return locations
