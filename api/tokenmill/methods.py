"""Makes a client's methods from specs, so that editors and type checkers know each option by name and type."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from tokenmill.errors import UsageError
from tokenmill.jobs import CountSpec
from tokenmill.jobs.base import BaseSpec, fields_of
from tokenmill.jobs.fields import declare

Options = ParamSpec("Options")
AnySpec = TypeVar("AnySpec", bound=BaseSpec)
Owner = TypeVar("Owner")
Result = TypeVar("Result")


class CountCall(CountSpec, tag="count-call"):
    """Each document's length in tokens, under the options of `tokenize`."""

    timeout: float | None = declare("the most seconds to wait", default=None)

    @property
    def spec(self) -> CountSpec:
        return CountSpec(**{name: getattr(self, name) for name in CountSpec.__struct_fields__})


def method(
    spec: Callable[Options, AnySpec], run: Callable[[Owner, AnySpec], Result]
) -> Callable[Concatenate[Owner, Options], Result]:
    """A method that takes the fields of `spec`, and gives the spec that they make to `run`."""

    def call(self: Owner, /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        try:
            made = spec(*args, **kwargs)
        except TypeError:
            _refuse_unknown(spec, kwargs)
            raise
        return run(self, made)

    call.__doc__ = spec.__doc__
    return call


def _refuse_unknown(spec: Any, given: dict[str, Any]) -> None:
    from difflib import get_close_matches

    names = list(fields_of(spec))
    for name in given:
        if name not in names:
            close = get_close_matches(name, names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(names)}."
            raise UsageError(f"There is no option {name!r}. {hint}") from None
