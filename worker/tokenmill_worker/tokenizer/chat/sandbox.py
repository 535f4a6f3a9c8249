"""A chat template in Jinja's sandbox, set up as transformers sets it up, with a budget of work for each chat."""

import copy
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from datetime import datetime
from functools import wraps
from types import BuiltinMethodType
from typing import Any, NoReturn, Self

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tokenmill.errors import InputError, LimitError, TokenmillError, UsageError
from tokenmill.wording import option

GIVE_ANOTHER = f"Give another with {option('chat_template')}"
MAX_TEMPLATE_SIZE = 1_000_000
# A step is one round of a loop, one call, or 64 characters or items made.
STEPS_PER_CHAT = 100_000
STEPS_PER_CHARACTER = 20
_ITEMS_PER_STEP = 64
# Some steps are slow, such as a search in a long text, so the clock is a second limit.
SECONDS_PER_STEP = 2e-5
_STEPS_PER_CLOCK_CHECK = 256
_MAX_INTEGER_BITS = 4096

# These can make far more than they are given in one call, so they pay before they run.
_MULTIPLYING = frozenset(
    ("batch", "center", "expandtabs", "format", "format_map", "indent", "join", "ljust", "replace", "rjust", "slice")
) | {"tojson", "wordwrap", "zfill"}
_FORMAT_WIDTH = re.compile(r"[%:][^\s\d%:]{0,3}(\d{1,30})")
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LONG = (str, list, tuple, range)
_ABSENT = object()
_SEARCHES = frozenset(("endswith", "find", "partition", "replace", "rsplit", "split", "startswith"))
_TAG = re.compile(r"[<\[/]\S*\w\S*")


class Template:
    """`names` are the strings and attributes that the source mentions; `needles` are what it may look for in a text.

    `inputs` are the variables that it reads.
    """

    def __init__(self, source: str, variables: Mapping[str, Any], now: datetime) -> None:
        if len(source) > MAX_TEMPLATE_SIZE:
            raise LimitError(f"The chat template is longer than the limit of {MAX_TEMPLATE_SIZE:,} characters.")
        self.source = source
        self._sandbox = _Sandbox()
        self._variables = {**self._sandbox.globals, "strftime_now": now.strftime, "documents": None, **variables}
        try:
            tree = self._sandbox.parse(source)
            constants = {node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)}
            self.names = frozenset(constants | {node.attr for node in tree.find_all(nodes.Getattr)})
            self.needles = frozenset(_searched(tree)) | {text for text in constants if _TAG.fullmatch(text)}
            read = {node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"}
            self.inputs = frozenset(read - {*self._sandbox.globals, "strftime_now"})
            # Jinja would make one of these at each mention of a variable that was not given.
            self._variables = {name: jinja2.Undefined(name=name) for name in self.inputs} | self._variables
            self.uses_date = "strftime_now" in read
            self._compiled = self._sandbox.from_string(_Meter().visit(tree).set_environment(self._sandbox))
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"The chat template, line {error.lineno}: {str(error.message).rstrip('.')}. "
                f"Give a valid Jinja template with {option('chat_template')}."
            ) from None
        except (RecursionError, SyntaxError):
            raise LimitError("The chat template is nested too deeply to compile.") from None

    def given(self, variables: Mapping[str, Any]) -> Self:
        """The same template with more variables."""
        if not variables:
            return self
        other = copy.copy(self)
        other._variables = {**self._variables, **variables}
        return other

    def render(self, messages: list[dict[str, Any]], tools: list[Any] | None, *, prompt: bool, size: int = 0) -> str:
        """`size` is the length of the chat's text, which raises the budget."""
        self._sandbox.allow(STEPS_PER_CHAT + STEPS_PER_CHARACTER * size)
        variables = self._variables.copy()
        variables["messages"], variables["tools"], variables["add_generation_prompt"] = messages, tools, prompt
        try:
            # `Template.render` would copy the globals twice and list them, which costs as much as a short chat.
            context = Context(self._sandbox, variables, None, self._compiled.blocks)
            return "".join(self._compiled.root_render_func(context))
        except TokenmillError:
            raise
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(
                f"the chat template fails on this chat ({type(error).__name__}: {_one_line(error)})"
            ) from None


def _searched(tree: nodes.Template) -> Iterator[str]:
    for node in tree.find_all((nodes.Call, nodes.Filter)):
        assert isinstance(node, nodes.Call | nodes.Filter)
        name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "attr", None)
        if name in _SEARCHES and node.args and isinstance(node.args[0], nodes.Const) and node.args[0].value:
            yield str(node.args[0].value)


class _Generation(Extension):
    """Accepts transformers' `{% generation %}` marks, and prints what is between them."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Meter(NodeTransformer):
    """Rewrites a template so that its loops, assignments and output are paid for."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        node.iter = _through("_rounds", node.iter)
        return self.generic_visit(node)

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        node.node = node.node if _is_short(node.node) else _through("_made", node.node)
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        node.nodes = [child if _is_short(child) else _through("_made", child) for child in node.nodes]
        return node


def _is_short(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and len(str(node.value)) < _ITEMS_PER_STEP


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        # Jinja's own are classes, which would lend a template their attributes.
        self.globals.update(raise_exception=_refuse, namespace=_namespace, dict=lambda *a, **k: dict(*a, **k))
        del self.globals["lipsum"]
        self.filters["tojson"] = _to_json
        for name in _MULTIPLYING & self.filters.keys():
            self.filters[name] = self._paid(name, self.filters[name])
        self.filters.update(_made=self._made, _rounds=self._rounds)
        self.allow(STEPS_PER_CHAT)

    def allow(self, steps: int) -> None:
        self._budget = steps
        self._spent = 0
        self._next_check = _STEPS_PER_CLOCK_CHECK
        self._deadline: float | None = None

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role`, `loop.last` and `ns.found` are most of a template's work, and Jinja's checks most of theirs.
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if kind in (LoopContext, _Namespace, str) and not attribute.startswith(("_", "format")):
            value = getattr(obj, attribute, _ABSENT)
            if value is not _ABSENT:
                return value
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Jinja passes its own scopes among the arguments.
        named = kwargs.copy()
        named.pop("_loop_vars", None)
        named.pop("_block_vars", None)
        given = (*args, *named.values()) if named else args
        size = 0
        for value in given:
            size += len(value) if isinstance(value, _LONG) else 0
        self._spend(1 + size // _ITEMS_PER_STEP)
        name = getattr(function, "__name__", None)
        if name in _MULTIPLYING:
            # The sandbox wraps `str.format`.
            subject = getattr(getattr(function, "__wrapped__", function), "__self__", "")
            self._spend(_growth(name, subject, given) // _ITEMS_PER_STEP)
        if type(function) is BuiltinMethodType and type(function.__self__) is str:
            return function(*args, **named)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MAX_INTEGER_BITS:
                raise LimitError(f"the chat template makes a number past the limit of {_MAX_INTEGER_BITS:,} bits")
        elif operator == "*":
            self._spend(_extent(left) * _extent(right) // _ITEMS_PER_STEP)
        elif isinstance(left, str):
            self._spend(_growth("format", left, ()) // _ITEMS_PER_STEP)
        return super().call_binop(context, operator, left, right)

    def _spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent < self._next_check:
            return
        if self._spent > self._budget:
            raise LimitError(f"the chat template does not finish within the limit of {self._budget:,} steps")
        self._next_check = self._spent + _STEPS_PER_CLOCK_CHECK
        seconds = self._budget * SECONDS_PER_STEP
        self._deadline = self._deadline or time.thread_time() + seconds
        if time.thread_time() > self._deadline:
            # This ends the job: whether a chat is rejected must not depend on the speed of the machine.
            raise UsageError(
                f"The chat template took more than the limit of {seconds:.0f} s on one chat. {GIVE_ANOTHER}."
            )

    # Jinja does not run a filter that takes the context while it compiles.
    @jinja2.pass_context
    def _made(self, _: Context, value: Any) -> Any:
        if isinstance(value, _LONG) and len(value) >= _ITEMS_PER_STEP:
            self._spend(len(value) // _ITEMS_PER_STEP)
        return value

    @jinja2.pass_context
    def _rounds(self, _: Context, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._spend(1)
            yield item

    def _paid(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        skipped = int(hasattr(function, "jinja_pass_arg"))

        @wraps(function)
        def paid(*args: Any, **kwargs: Any) -> Any:
            self._spend(_growth(name, args[skipped], (*args[skipped + 1 :], *kwargs.values())) // _ITEMS_PER_STEP)
            return function(*args, **kwargs)

        return paid


def _extent(value: Any) -> int:
    return abs(value) if isinstance(value, int) else len(value) if isinstance(value, Sized) else 1


def _growth(name: str, subject: Any, arguments: tuple[Any, ...]) -> int:
    """Roughly how many characters or items a multiplying call adds."""
    if name.startswith("format"):
        return sum(map(int, _FORMAT_WIDTH.findall(str(subject))))
    if name == "replace" and len(arguments) > 1:
        return str(subject).count(str(arguments[0])) * len(str(arguments[1]))
    if name == "indent":
        return (str(subject).count("\n") + 1) * max(map(_extent, arguments), default=1)
    return max(_extent(subject), 1) * max(map(_extent, arguments), default=1)


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the chat template refuses this chat: {_one_line(message)}")


def _one_line(message: object) -> str:
    """A template may quote the whole chat in its message."""
    return " ".join(str(message)[:300].split())


class _Namespace(Namespace):
    def __setitem__(self, name: str, value: Any) -> None:
        # Python and Jinja call what an object holds under names such as `__html__`.
        if name.startswith("_"):
            raise SecurityError(f"a namespace cannot hold {name!r}")
        super().__setitem__(name, value)


def _namespace(*args: Any, **kwargs: Any) -> Namespace:
    namespace = _Namespace()
    for name, value in dict(*args, **kwargs).items():
        namespace[name] = value
    return namespace


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's filter, this keeps the order of keys and does not escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
