"""Makes a request's body from a job's spec."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import NODEFAULT, Meta

from tokenmill.jobs.base import BaseSpec, fields_of
from tokenmill.jobs.fields import Field
from tokenmill_worker.serve.endpoint import Fields

Function = TypeVar("Function", bound=Callable[..., Any])

# A request names a model, and never says where one lies.
_MODEL = Annotated[str | None, Meta(description="a served name; by default the server's own, or the only one")]


def body_of(spec: type[BaseSpec], *, without: Collection[str] = (), defaults: Mapping[str, Any] = {}) -> type[Fields]:
    """The class of the body. It has the spec's fields, but for those that only Python takes."""
    members: list[tuple[str, Any, Any]] = []
    for field in fields_of(spec).values():
        if field.name == "model":
            members.append(("model", _MODEL, None))
        elif not field.declared.python_only and field.name not in without:
            default = NODEFAULT if field.is_required else defaults.get(field.name, field.default)
            members.append((field.name, Annotated[field.type, Meta(description=_description(field))], default))
    name = spec.__name__.replace("Spec", "Request")
    body = msgspec.defstruct(name, members, bases=(Fields,), kw_only=True, frozen=True)
    assert issubclass(body, Fields)
    return body


def takes(body: type[Fields]) -> Callable[[Function], Function]:
    """Gives an endpoint's function a body whose class is made as the server starts, so no annotation can name it."""

    def annotate(function: Function) -> Function:
        function.__annotations__["body"] = body
        return function

    return annotate


def example_of(spec: type[BaseSpec]) -> dict[str, object]:
    """The API page asks its user to replace what stands in angle brackets."""
    fields = [field for field in fields_of(spec).values() if field.name != "model"]
    needed = (field for field in fields if field.is_required or field.name == "out" or not field.declared.kw_only)
    return {field.name: _blank(field) for field in needed}


def _description(field: Field) -> str:
    return field.declared.help + (", in bytes" if field.declared.written == "size" else "")


def _blank(field: Field) -> object:
    if get_origin(field.type) is Literal:
        return get_args(field.type)[0]
    blank = "<a new folder>" if field.name == "out" else f"<fill in {field.name.replace('_', ' ')}>"
    return [blank] if field.has_many_locations else blank
