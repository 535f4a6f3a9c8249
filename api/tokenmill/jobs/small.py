"""Small jobs: a few documents or ids, or one file's metadata. Their results return through the dispatcher."""

from typing import Any, ClassVar

from tokenmill.errors import UsageError
from tokenmill.jobs import shared
from tokenmill.jobs.base import BaseSpec
from tokenmill.jobs.fields import Documents, IdLists, Model, OptionalLocation, declare
from tokenmill.jobs.shared import ContextLength, EngineChoice, Overrides, Pooling


class _ModelSpec(BaseSpec):
    model: Model = declare(shared.MODEL)
    overrides: Overrides = declare(shared.OVERRIDES, default_factory=dict)

    def __post_init__(self) -> None:
        shared.check_overrides(self.overrides)


class DocumentsSpec(_ModelSpec):
    documents: Documents = declare("texts, chats, or lists of texts, ids and trusted texts", kw_only=False)


class _EncodingSpec(DocumentsSpec):
    parse_special: bool = declare(shared.PARSE_SPECIAL, default=False)
    engine: EngineChoice = declare(shared.ENGINE, default="auto", python_only=True)
    chat_template: str | None = declare(shared.CHAT_TEMPLATE, default=None)
    template_vars: dict[str, Any] = declare(shared.TEMPLATE_VARS, default_factory=dict)


class TokenizeSpec(_EncodingSpec, tag="tokenize"):
    """Tokenize a list of documents."""

    add_special: bool = declare(shared.ADD_SPECIAL, default=True)
    pieces: bool = declare("also give each token's bytes", default=True)
    offsets: bool = declare("also give each token's characters", default=False)
    find_controls: bool = declare("also report the control tokens that plain text spells out", default=False)
    out: OptionalLocation = declare("also store the documents as a dataset there", default=None, python_only=True)
    overwrite: bool = declare("replace what tokenmill wrote there", default=False, python_only=True)
    run: str = declare("names this submission", default="", python_only=True)


class CountSpec(TokenizeSpec, tag="count"):
    """Count each document's tokens."""


class DecodeSpec(_ModelSpec, tag="decode"):
    """Turn lists of ids into texts, with control tokens spelled out."""

    documents: IdLists = declare("a list of ids for each document", kw_only=False)


class _InferenceSpec(_EncodingSpec):
    needs_weights: ClassVar[bool] = True

    context: ContextLength | None = declare(shared.CONTEXT, default=None)
    with_counts: bool = declare("give a pair: the values, and the tokens behind each", default=False, python_only=True)


class ScoreSpec(_InferenceSpec, tag="score"):
    """Give each document's mean loss in nats."""

    add_special: bool = declare(shared.ADD_SPECIAL, default=True)


class EmbedSpec(_InferenceSpec, tag="embed"):
    """Give a matrix with each document's embedding as a row."""

    prefix: str = declare(shared.PREFIX, default="")
    pooling: Pooling | None = declare(shared.POOLING, default=None)


class MetadataSpec(BaseSpec, tag="metadata"):
    """Read all the metadata of a served model, or of the GGUF file at a location."""

    model: str | None = declare("a served name", default=None)
    location: OptionalLocation = declare("a GGUF's path or URL", default=None)
    out: OptionalLocation = declare("also write the metadata to this JSON file", default=None, python_only=True)

    def __post_init__(self) -> None:
        if (self.model is None) == (self.location is None):
            raise UsageError("A metadata job takes either a model or a location.")


SmallSpec = TokenizeSpec | CountSpec | DecodeSpec | MetadataSpec | ScoreSpec | EmbedSpec
