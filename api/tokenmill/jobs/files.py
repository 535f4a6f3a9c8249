"""How files are read and tokenized, which `tokenize`, `score` and `embed` share."""

import os
from typing import Annotated, Any, Literal

from msgspec import Meta

from tokenmill.errors import UsageError
from tokenmill.jobs import shared
from tokenmill.jobs.base import FolderSpec
from tokenmill.jobs.fields import Locations, Model, Natural, OptionalLocation, Positive, Several, declare
from tokenmill.jobs.shared import EngineChoice, Overrides
from tokenmill.wording import option

# What plans and messages call standard input. The command line's copy of it has this name, and a suffix.
STDIN = "<stdin>"

InputFormat = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "wet"]
READING, TOKENS, RUNNING = "reading", "tokens", "running"


class _InputsSpec(FolderSpec):
    inputs: Locations = declare(
        "files, folders, patterns, URLs or datasets", default=(), kw_only=False, metavar="INPUT", in_plan="content"
    )


class FilesSpec(_InputsSpec):
    model: Model = declare(shared.MODEL, in_plan="content")
    overrides: Overrides = declare(
        shared.OVERRIDES, default_factory=dict, flag="--set", metavar="KEY=VALUE", in_plan="content"
    )

    files_from: OptionalLocation = declare(
        "a file with an input on each line", default=None, metavar="LIST", group=READING, in_plan="content"
    )
    cwd: str = declare(
        "where that file's relative paths start", default_factory=os.getcwd, in_plan="no", python_only=True
    )
    text_field: str = declare("the field or column, or a path like a.b", default="text", metavar="NAME", group=READING)
    keep: Several[str] = declare("columns to carry along, or '*' for all", default=(), metavar="COLUMN", group=READING)
    encoding: str = declare("of text, JSON and CSV files", default="utf-8", metavar="NAME", group=READING)
    input_format: InputFormat | None = declare(
        "read every input as this (default: by its suffix)", default=None, group=READING
    )
    quoting: Literal["csv", "none"] | None = declare(
        "whether quotes enclose a CSV's or TSV's cells", default=None, group=READING
    )
    split_text: Literal["line", "paragraph"] | None = declare(
        "cut text files into such documents", default=None, group=READING
    )
    # A job that met too many rejects resumes with a higher limit.
    max_rejects: Natural = declare("unusable records to leave out", default=0, group=READING, in_plan="no")
    max_record_size: Positive = declare("reject larger records", default=256_000_000, written="size", group=READING)

    add_special: bool = declare(shared.ADD_SPECIAL, default=True, group=TOKENS)
    parse_special: bool = declare(shared.PARSE_SPECIAL, default=False, group=TOKENS)
    append_eos: bool = declare("end each document with one EOS", default=False, group=TOKENS)
    eos_token: str | None = declare(
        "end documents with this token in place of the model's EOS", default=None, metavar="TEXT", group=TOKENS
    )
    chat: bool = declare("read chats, and write a mask of the assistant's tokens", default=False, group=TOKENS)
    answer: Literal["chosen", "rejected"] | None = declare(
        "the answer to learn from preference rows", default=None, group=TOKENS
    )
    messages_field: str | None = declare(
        "the field or column with a chat's messages", default=None, metavar="NAME", group=TOKENS
    )
    chat_template: str | None = declare(shared.CHAT_TEMPLATE, default=None, written="file", group=TOKENS)
    template_vars: dict[str, Any] = declare(
        shared.TEMPLATE_VARS, default_factory=dict, flag="--template-var", metavar="KEY=JSON", group=TOKENS
    )
    max_length: Positive | None = declare("the most tokens in a document", default=None, group=TOKENS)

    shard_size: Positive | None = declare(
        "input for one task (default: 64MB, and more past 1TB of input)", default=None, written="size", group=RUNNING
    )
    # Every engine gives the same ids.
    engine: EngineChoice = declare(shared.ENGINE, default="auto", group=RUNNING, in_plan="no")
    audit: Annotated[float, Meta(ge=0, le=1)] | None = declare(
        "the share of documents that the model's own library checks (default: a sample of every shard)",
        default=None,
        metavar="FRACTION",
        group=RUNNING,
        in_plan="no",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        shared.check_overrides(self.overrides)

    def check(self) -> None:
        super().check()
        if not self.inputs and self.files_from is None:
            raise UsageError(f"There is no input. Name files, folders or patterns, or give {option('files_from')}.")

    def plan_options(self) -> dict[str, Any]:
        options = super().plan_options()
        # The order of the flags changes nothing, but a template may print the order of keys within a value.
        options["template_vars"] = dict(sorted(options["template_vars"].items()))
        options["keep"] = list(dict.fromkeys(self.keep))
        if options.get("overlong") == "split":
            # It tells these chunks from those of older releases, which an export cannot keep on one side of a split.
            options["split_keys"] = True
        return options


class LengthSpec(FilesSpec):
    """Files whose long documents are dropped or cut as they are tokenized."""

    overlong: Literal["drop", "truncate", "split"] = declare("what a longer one gets", default="drop", group=TOKENS)
    overlap: Natural = declare("with split, the most tokens that a chunk repeats", default=0, group=TOKENS)
