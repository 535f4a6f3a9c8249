"""What a producer can ask for, and how it travels: as versioned JSON that is checked on arrival.

These are msgspec structs: use `msgspec.structs.replace`, `msgspec.to_builtins` and `msgspec.convert` on them.
Locations are absolute paths or URLs. `model` is a location for local workers, and a served name on a fleet.
"""

import os
import time
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from tokenmill import limits
from tokenmill.documents import Document, mend
from tokenmill.errors import IncompatibleWorkerError, LimitError, UsageError

VERSION = 1
# What plans and messages call standard input. The command line's copy of it has this name, and a suffix.
STDIN = "<stdin>"

EngineChoice = Literal["auto", "native", "llama.cpp", "tokenizers"]
Format = Literal["npy", "megatron", "parquet", "datatrove", "llmc", "raw"]
InputFormat = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text"]
Pooling = Literal["mean", "cls", "last"]
ContextLength = Annotated[int, Meta(ge=2)]
Positive = Annotated[int, Meta(gt=0)]
Natural = Annotated[int, Meta(ge=0)]


def new_run() -> str:
    """Names one submission, and says when it was made. `overwrite` replaces only the work of earlier runs."""
    return f"{time.time_ns():016x}{os.urandom(4).hex()}"


def is_earlier(run: str, other: str) -> bool:
    # A shorter name holds no time: a plan of release 0.1.0 has one.
    return (len(run), run) < (len(other), other)


class _Spec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class _TokenizerSpec(_Spec, frozen=True, kw_only=True):
    model: str
    # Keys of the GGUF to change, as `--set` does.
    overrides: dict[str, str | int | bool] = {}

    def __post_init__(self) -> None:
        if self.overrides != {}:
            from tokenmill.gguf.overrides import check_overrides

            check_overrides(self.overrides)


class _DocumentsSpec(_TokenizerSpec, frozen=True, kw_only=True):
    documents: list[Document]
    parse_special: bool = False
    engine: EngineChoice = "auto"
    chat_template: str | None = None
    template_vars: dict[str, Any] = {}


class TokenizeSpec(_DocumentsSpec, frozen=True, kw_only=True, tag="tokenize"):
    add_special: bool = True
    pieces: bool = True
    # Also find each token's characters, for `Tokens.offsets`.
    offsets: bool = False
    # Also report the control tokens that plain text spells out.
    find_controls: bool = False
    out: str | None = None
    overwrite: bool = False
    run: str = ""


class CountSpec(TokenizeSpec, frozen=True, kw_only=True, tag="count"):
    """Its result is the documents' lengths alone."""


class _WeightsSpec(_DocumentsSpec, frozen=True, kw_only=True):
    context: ContextLength | None = None
    # The result is then a pair: the values, and the number of tokens behind each.
    with_counts: bool = False


class ScoreSpec(_WeightsSpec, frozen=True, kw_only=True, tag="score"):
    add_special: bool = True


class EmbedSpec(_WeightsSpec, frozen=True, kw_only=True, tag="embed"):
    prefix: str = ""
    pooling: Pooling | None = None


class DecodeSpec(_TokenizerSpec, frozen=True, kw_only=True, tag="decode"):
    documents: list[list[int]]


class MetadataSpec(_Spec, frozen=True, kw_only=True, tag="metadata"):
    """The metadata of the `model` that a worker holds, or of the file at `location`."""

    model: str | None = None
    location: str | None = None
    out: str | None = None

    def __post_init__(self) -> None:
        if (self.model is None) == (self.location is None):
            raise UsageError("A metadata job takes either a model or a location.")


class FilesSpec(_TokenizerSpec, frozen=True, kw_only=True):
    """How files are read and tokenized. `chat_template` is the template's text."""

    inputs: tuple[str, ...]
    files_from: str | None = None
    # What the relative paths in `files_from` start from.
    cwd: str = field(default_factory=os.getcwd)
    run: str = field(default_factory=new_run)
    overwrite: bool = False
    text_field: str = "text"
    keep: tuple[str, ...] = ()
    encoding: str = "utf-8"
    input_format: InputFormat | None = None
    quoting: Literal["csv", "none"] | None = None
    split_text: Literal["line", "paragraph"] | None = None
    add_special: bool = True
    parse_special: bool = False
    append_eos: bool = False
    eos_token: str | None = None
    chat: bool = False
    answer: Literal["chosen", "rejected"] | None = None
    messages_field: str | None = None
    chat_template: str | None = None
    template_vars: dict[str, Any] = {}
    max_length: Positive | None = None
    max_rejects: Natural = 0
    max_record_size: Positive = 256_000_000
    shard_size: Positive | None = None
    engine: EngineChoice = "auto"
    audit: Annotated[float, Meta(ge=0, le=1)] | None = None


class DatasetSpec(FilesSpec, frozen=True, kw_only=True, tag="dataset"):
    """The options of `tokenmill tokenize`."""

    out: str | None = None
    overlong: Literal["drop", "truncate", "split"] = "drop"
    overlap: Natural = 0
    format: Format | None = None
    count: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out is None and not self.count:
            raise UsageError("A dataset needs an output folder. Give --out, or --count for the totals alone.")


class ScoreDatasetSpec(FilesSpec, frozen=True, kw_only=True, tag="score-dataset"):
    """The options of `tokenmill score`. `inputs` are files, or datasets."""

    out: str
    context: ContextLength | None = None
    overlong: Literal["drop", "truncate", "split"] = "drop"
    overlap: Natural = 0


class EmbedDatasetSpec(FilesSpec, frozen=True, kw_only=True, tag="embed-dataset"):
    """The options of `tokenmill embed`. `inputs` are files, or datasets."""

    out: str
    context: ContextLength | None = None
    prefix: str = ""
    pooling: Pooling | None = None
    overlong: Literal["mean", "split", "drop", "truncate"] = "mean"


class _ModelFreeSpec(_Spec, frozen=True, kw_only=True):
    @property
    def model(self) -> None:
        return None


class ExportSpec(_ModelFreeSpec, frozen=True, kw_only=True, tag="export"):
    # One dataset, or several that are read as one.
    source: str | tuple[str, ...]
    out: str
    format: Format
    shuffle: Natural | None = None
    pack: Positive | None = None
    split: Annotated[float, Meta(gt=0, lt=1)] | None = None
    part_size: Positive | None = None
    eos_token: str | None = None
    labels: bool = False
    overwrite: bool = False
    run: str = field(default_factory=new_run)


class DerivedSpec(_ModelFreeSpec, frozen=True, kw_only=True):
    """A step that reads datasets as one, and writes a dataset."""

    sources: Annotated[tuple[str, ...], Meta(min_length=1)]
    out: str
    overwrite: bool = False
    run: str = field(default_factory=new_run)


class FilterSpec(DerivedSpec, frozen=True, kw_only=True, tag="filter"):
    """The options of `tokenmill filter`."""

    where: str


class MixSpec(DerivedSpec, frozen=True, kw_only=True, tag="mix"):
    """The options of `tokenmill mix`."""

    weights: tuple[Annotated[float, Meta(ge=0, le=1e18)], ...] | None = None
    tokens: Annotated[int, Meta(gt=0, lt=2**62)] | None = None
    max_epochs: Annotated[float, Meta(gt=0, le=10_000)] = 1.0
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0


class DedupSpec(DerivedSpec, frozen=True, kw_only=True, tag="dedup"):
    """The options of `tokenmill dedup`."""

    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.8
    exact: bool = False
    against: tuple[str, ...] = ()


class DecontaminateSpec(DerivedSpec, frozen=True, kw_only=True, tag="decontaminate"):
    """The options of `tokenmill decontaminate`."""

    against: Annotated[tuple[str, ...], Meta(min_length=1)]
    ngram: Positive = 8
    overlap: Annotated[float, Meta(ge=0, lt=1)] = 0.5


class MetadataFolderSpec(_ModelFreeSpec, frozen=True, kw_only=True, tag="metadata-folder"):
    sources: tuple[str, ...]
    out: str


WeightsDatasetSpec = ScoreDatasetSpec | EmbedDatasetSpec
SmallSpec = TokenizeSpec | CountSpec | DecodeSpec | MetadataSpec | ScoreSpec | EmbedSpec
_CuratingSpec = FilterSpec | MixSpec | DedupSpec | DecontaminateSpec
LongSpec = DatasetSpec | ExportSpec | _CuratingSpec | WeightsDatasetSpec | MetadataFolderSpec
Spec = SmallSpec | LongSpec
SMALL_KINDS = frozenset(kind.__struct_config__.tag for kind in get_args(SmallSpec))
# These go first to a worker that runs the model's weights.
WEIGHTS_KINDS = frozenset(kind.__struct_config__.tag for kind in get_args(ScoreSpec | EmbedSpec | WeightsDatasetSpec))


class _Payload(Struct):
    version: int
    spec: msgspec.Raw


_payloads = msgspec.json.Decoder(_Payload)
_specs: msgspec.json.Decoder[Spec] = msgspec.json.Decoder(Spec)


def encode(spec: Spec) -> bytes:
    try:
        payload = _to_json(spec)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"This {spec.kind} job cannot be written as JSON: {error}.") from None
    _check_size(payload)
    return payload


def _to_json(spec: Spec) -> bytes:
    try:
        return msgspec.json.encode({"version": VERSION, "spec": spec})
    except UnicodeEncodeError as error:
        if not isinstance(spec, _DocumentsSpec):
            raise ValueError(f"{error.object!a} is not UTF-8") from None
    mended = msgspec.structs.replace(spec, documents=mend(spec.documents))
    return msgspec.json.encode({"version": VERSION, "spec": mended})


def decode(payload: bytes) -> Spec:
    """Read a payload that anyone may have written. Another release's is left for a worker of that release."""
    _check_size(payload)
    try:
        envelope = _payloads.decode(payload)
        if envelope.version != VERSION:
            raise IncompatibleWorkerError(
                f"The job has payload version {envelope.version} and this worker reads {VERSION}. "
                "Run one release of tokenmill on clients and workers."
            )
        return _specs.decode(envelope.spec)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"The job is not valid: {error}.") from None


def _check_size(payload: bytes) -> None:
    if len(payload) > limits.MAX_PAYLOAD_SIZE:
        raise LimitError(
            f"The job is {len(payload):,} bytes, over the limit of {limits.MAX_PAYLOAD_SIZE:,}. {limits.USE_A_DATASET}"
        )
