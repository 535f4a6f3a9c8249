"""Makes a flag from a field of a spec."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import inspect as types

from tokenmill.cli import values
from tokenmill.jobs.fields import Field
from tokenmill.jobs.flags import negated

_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_WRITTEN: dict[str, tuple[Callable[[str], object], str]] = {
    "size": (values.size, "SIZE"),
    "count": (values.count, "COUNT"),
    # The command reads it, so that a missing file is bad data and not wrong usage.
    "file": (str, "FILE"),
}


class _AddPair(argparse.Action):
    def __call__(self, parser: object, namespace: argparse.Namespace, pair: Any, flag: object = None) -> None:
        key, value = pair
        setattr(namespace, self.dest, {**(getattr(namespace, self.dest) or {}), key: value})


def add_flag(parser: Any, field: Field, **changes: Any) -> None:
    """Unless `changes` give a default, a flag that is left out is None, and the spec's default holds."""
    declared = field.declared
    if not declared.kw_only:
        nargs = "+" if field.is_required else "*"
        parser.add_argument(field.name, metavar=declared.metavar, nargs=nargs, help=_help(field))
        return
    flag = negated(field.flag) if field.default is True else field.flag
    settings = {"dest": field.name, "default": None, "required": field.is_required, "help": _help(field)}
    settings |= _how_to_read(field)
    if declared.metavar:
        settings["metavar"] = declared.metavar
    parser.add_argument(flag, **settings | changes)


def _how_to_read(field: Field) -> dict[str, Any]:
    kind, written = _value_type(field), field.declared.written
    if written in _WRITTEN:
        read, metavar = _WRITTEN[written]
        return {"type": read, "metavar": metavar}
    match kind:
        case types.BoolType():
            return {"action": "store_false" if field.default else "store_true"}
        case types.LiteralType():
            return {"choices": kind.values}
        case types.IntType() | types.FloatType():
            return {"type": partial(_number, field, kind), "metavar": "N"}
        case types.VarTupleType() if written == "commas":
            is_numbers = isinstance(kind.item_type, types.FloatType)
            return {"type": values.numbers if is_numbers else values.names, "metavar": "A,B,...", "action": "extend"}
        case types.VarTupleType():
            return {"action": "append"}
        case types.DictType():
            is_json = isinstance(kind.value_type, types.AnyType)
            return {"type": values.key_and_json if is_json else values.key_and_text, "action": _AddPair}
    return {}


def _value_type(field: Field) -> types.Type:
    """Less None. Of a field that takes one value or several, the several."""
    kind = types.type_info(field.type)
    if not isinstance(kind, types.UnionType):
        return kind
    several = (each for each in kind.types if isinstance(each, types.VarTupleType))
    return next(several, kind.types[0])


def _number(field: Field, kind: types.IntType | types.FloatType, text: str) -> Any:
    is_whole = isinstance(kind, types.IntType)
    try:
        return msgspec.convert(int(text) if is_whole else float(text), field.type)
    except ValueError:
        bounds = [f"{words} {bound:,}" for name, words in _BOUNDS.items() if (bound := getattr(kind, name)) is not None]
        wanted = f"a {'whole ' * is_whole}number" + (f" that is {' and '.join(bounds)}" if bounds else "")
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}") from None


def _help(field: Field) -> str:
    text, default = field.declared.help, field.default
    if default is True:
        text = f"leave out {text}"
    elif field.declared.kw_only and _how_to_read(field).get("action") in ("append", _AddPair):
        text += "; may be repeated"
    elif field.declared.written == "size" and default:
        text += f" (default: {default / 1e6:g}MB)"
    elif type(default) in (int, float) or (type(default) is str and default):
        text += f" (default: {default})"
    # argparse formats help with the % operator.
    return text.replace("%", "%%")
