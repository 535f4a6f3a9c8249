"""What a document can be: a text, a chat, or a list of texts, token ids and trusted texts."""

from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

from msgspec import Struct, structs

from tokenmill.errors import InputError, UsageError


class Trusted(Struct, frozen=True, forbid_unknown_fields=True):
    """Text that you wrote, in which control tokens are recognised whatever `parse_special` says.

    >>> [Trusted("<|im_start|>user\\n"), users_text, Trusted("<|im_end|>")]
    """

    text: str


class Chat(Struct, frozen=True, forbid_unknown_fields=True):
    """OpenAI-style messages, which a worker renders with the model's chat template."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None
    add_generation_prompt: bool = False
    #: Leave the last message open, for the model to go on with.
    continue_final_message: bool = False


Segment = str | int | Trusted
Document = str | Chat | list[Segment]


def check_documents(documents: Iterable[Any]) -> list[Document]:
    """The documents as a payload holds them, with plain `int`s and lists in place of NumPy's."""
    if not _is_list(documents):
        raise UsageError(
            f"The first argument is a list of documents, not a {type(documents).__name__}. For one, pass [document]."
        )
    return [item if type(item) is str else _document(item, index) for index, item in enumerate(documents)]


def check_ids(documents: Iterable[Any]) -> list[list[int]]:
    return [check_id_list(ids, index) for index, ids in enumerate(id_lists(documents))]


def id_lists(documents: Iterable[Any]) -> Iterator[list[Any]]:
    """Each document as a list, whose items are not checked yet."""
    rows: Iterable[Any] = documents if _is_list(documents) else [None]
    for ids in rows:
        if not _is_list(ids):
            raise UsageError(
                "Give a list of token ids for each document. Where a list of documents is due, pass [ids]."
            )
        # An array or a tensor makes plain `int`s of its elements far faster than a loop does.
        yield ids if type(ids) is list else ids.tolist() if hasattr(ids, "tolist") else list(ids)


def check_id_list(ids: list[Any], index: int) -> list[int]:
    if set(map(type, ids)) <= {int}:
        with suppress(OverflowError):
            array("I", ids)
            return ids
    if wrong := [item for item in ids if not _is_id(item)]:
        raise UsageError(f"Document {index} holds a {type(wrong[0]).__name__}. Give a flat list of token ids.")
    return [_id(item, index) for item in ids]


def mend(value: Any) -> Any:
    """The same documents with U+FFFD for each lone surrogate, as in a dataset. UTF-8 has no way to write one."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Trusted):
        return Trusted(mend(value.text))
    if isinstance(value, Chat):
        return structs.replace(value, messages=mend(value.messages), tools=mend(value.tools))
    if isinstance(value, dict):
        return {mend(key): mend(item) for key, item in value.items()}
    return [mend(item) for item in value] if isinstance(value, list | tuple) else value


def _document(item: Any, index: int) -> Document:
    if isinstance(item, Chat):
        return item
    if isinstance(item, str | Trusted):
        return [item] if isinstance(item, Trusted) else str(item)
    if isinstance(item, tuple):
        # Other libraries take a tuple for a sentence pair, whose texts a list would join with nothing between them.
        raise UsageError(
            f"Document {index} is a tuple, and tokenmill has no sentence pairs. "
            "Give a list to join its parts into one sequence, with the id of any separator between them."
        )
    if not _is_list(item):
        raise _wrong_type(index, "is", item)
    return [_segment(segment, index) for segment in item]


def _segment(item: Any, index: int) -> Segment:
    if isinstance(item, str | Trusted):
        return item if isinstance(item, Trusted) else str(item)
    if not _is_id(item):
        raise _wrong_type(index, "holds", item)
    return _id(item, index)


def _id(item: Any, index: int) -> int:
    if not 0 <= int(item) < 2**32:
        raise InputError(f"Document {index}: token id {item} is out of range for any vocabulary.")
    return int(item)


def _is_id(item: Any) -> bool:
    return type(item) is int or (isinstance(item, Integral) and not isinstance(item, bool))


def _is_list(value: Any) -> bool:
    # A table iterates over its columns or their names, and a set has no order.
    other = isinstance(value, str | bytes | bytearray | Mapping | set | frozenset) or hasattr(value, "columns")
    return isinstance(value, Iterable) and not other


def _wrong_type(index: int, verb: str, item: Any) -> UsageError:
    hint = " Wrap messages in Chat(messages)." if isinstance(item, Mapping) else ""
    return UsageError(
        f"Document {index} {verb} a value of type {type(item).__name__}. "
        f"A document is a str, a Chat, or a list of str, int and Trusted.{hint}"
    )
