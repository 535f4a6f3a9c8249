"""`tokenmill tokenize`."""

import argparse
import sys
import time
from contextlib import ExitStack
from typing import Any

from tokenmill.cli import options
from tokenmill.cli.dataset_text import summary_rows
from tokenmill.cli.export import FORMATS, print_export
from tokenmill.cli.progress import RESUME, run_job
from tokenmill.cli.terminal import format_duration, format_size, print_json, print_table
from tokenmill.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", metavar="INPUT", nargs="*", help="files, folders, patterns, URLs, or - for stdin")
    options.add_model(parser)
    parser.add_argument("--out", metavar="DIR", help="the dataset's folder or s3:// URL; a second run resumes")
    parser.add_argument("--overwrite", action="store_true", help="remove the dataset in --out and start again")
    parser.add_argument("--count", action="store_true", help="give the totals, and write no tokens")
    parser.add_argument("--format", choices=FORMATS, help="also export to DIR/FORMAT as the last step")
    options.add_json(parser)
    running = add_file_options(parser)
    options.add_workers(running)
    options.add_redis(running)
    running.add_argument("--detach", action="store_true", help="with --redis, print the job's id and return")


def add_file_options(parser: argparse.ArgumentParser, *, overlong: bool = True) -> Any:
    """Returns the last of their groups."""
    _add_reading(parser.add_argument_group("reading"))
    _add_tokens(tokens := parser.add_argument_group("tokens"))
    if overlong:
        tokens.add_argument(
            "--overlong", choices=["drop", "truncate", "split"], help="what a longer one gets (default: drop)"
        )
        tokens.add_argument(
            "--overlap", metavar="N", type=options.natural, help="with split, the most tokens that a chunk repeats"
        )
    _add_running(running := parser.add_argument_group("running"))
    return running


def _add_reading(group: Any) -> None:
    group.add_argument("--files-from", metavar="LIST", help="a file, or - for stdin, with an input on each line")
    group.add_argument("--text-field", metavar="NAME", help="the field or column, or a path like a.b (default: text)")
    group.add_argument("--keep", metavar="COLUMN", action="append", help="carry a column along; may be repeated")
    options.add_file_form(group)
    group.add_argument("--split-text", choices=["line", "paragraph"], help="cut text files into such documents")
    group.add_argument(
        "--max-rejects", metavar="N", type=options.natural, help="unusable records to leave out (default: 0)"
    )
    group.add_argument(
        "--max-record-size", metavar="SIZE", type=options.size, help="reject larger records (default: 256MB)"
    )


def _add_tokens(group: Any) -> None:
    options.add_special(group)
    group.add_argument("--append-eos", action="store_true", help="end each document with one EOS")
    group.add_argument("--eos-token", metavar="TEXT", help="end documents with this token in place of the model's EOS")
    group.add_argument("--chat", action="store_true", help="read chats, and write a mask of the assistant's tokens")
    group.add_argument("--answer", choices=["chosen", "rejected"], help="the answer to learn from preference rows")
    group.add_argument("--messages-field", metavar="NAME", help="the field or column with a chat's messages")
    group.add_argument("--chat-template", metavar="FILE", help="a Jinja template in place of the model's")
    group.add_argument(
        "--template-var", metavar="KEY=JSON", action="append", type=_variable, help="a variable for the template"
    )
    group.add_argument("--max-length", metavar="N", type=options.positive, help="the most tokens in a document")


def _add_running(group: Any) -> None:
    group.add_argument(
        "--shard-size",
        metavar="SIZE",
        type=options.size,
        help="input for one task (default: 64MB, and more past 1TB of input)",
    )
    options.add_engine(group)
    group.add_argument(
        "--audit",
        metavar="FRACTION",
        type=options.fraction,
        help="the share of documents that the model's own library checks (default: a sample of every shard)",
    )


def run(args: argparse.Namespace) -> int:
    from tokenmill.jobs import DatasetSpec

    started = time.perf_counter()
    if (manifest := run_on_files(args, DatasetSpec)) is not None:
        _report(args, manifest, time.perf_counter() - started)
    return 0


def run_on_files(args: argparse.Namespace, kind: Any) -> dict[str, Any] | None:
    """Run a job of this kind of `jobs.FilesSpec`."""
    from msgspec.structs import replace

    if not args.inputs and not args.files_from:
        raise UsageError("There is no input. Name files, folders or patterns, or give --files-from.")
    # A flag that was not given takes the spec's default.
    names = set(kind.__struct_fields__) - {"run"}
    given = {name: value for name, value in vars(args).items() if name in names and value is not None}
    given |= {
        "inputs": tuple(args.inputs),
        "keep": tuple(args.keep or ()),
        "template_vars": dict(args.template_var or ()),
    }
    if args.chat_template is not None:
        given["chat_template"] = _read_template(args.chat_template)
    resume = "Run the command again without --overwrite to resume." if args.overwrite else RESUME
    with ExitStack() as stack:
        if given.get("count") and not args.redis:
            given["out"] = _scratch(stack)
        spec = kind(**given)
        if "-" in (*args.inputs, args.files_from):
            spec = replace(spec, **_save_stdin(args, stack))
        return run_job(args, spec, resume="" if given.get("count") or "-" in args.inputs else resume)


def _save_stdin(args: argparse.Namespace, stack: ExitStack) -> dict[str, Any]:
    """The fields of the spec that name the copy."""
    from tokenmill.cli import stdin
    from tokenmill.jobs import STDIN

    if args.redis:
        raise UsageError("A fleet's workers cannot read your stdin. Save it to a file that they can.")
    if [*args.inputs, args.files_from].count("-") > 1:
        raise UsageError("stdin can be read only once. Give - once.")
    if args.files_from == "-":
        return {"files_from": stdin.save(f"{_scratch(stack)}/stdin")}
    if not (getattr(args, "count", False) or args.overwrite):
        stdin.check_unused(args.out)
    copy = stdin.save(f"{_scratch(stack)}/{STDIN}.{'txt' if args.split_text else 'jsonl'}")
    return {"inputs": tuple(copy if name == "-" else name for name in args.inputs)}


def _scratch(stack: ExitStack) -> str:
    from tempfile import TemporaryDirectory

    return stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))


def _report(args: argparse.Namespace, manifest: dict[str, Any], seconds: float) -> None:
    from tokenmill.storage import redact

    job = manifest.pop("job")
    folder = None if args.count else redact(args.out)
    rows = list(summary_rows(manifest, folder))
    read = manifest["input_bytes"] - job["resumed_bytes"]
    if job["resumed_bytes"]:
        rows.append(("resumed", f"{format_size(job['resumed_bytes'])} of the input was done before"))
    rows.append(("speed", f"{format_size(read)} in {format_duration(seconds)}, {format_size(read / seconds)}/s"))
    if folder:
        rows.append(("dataset", folder))
    file = sys.stderr if args.json else sys.stdout
    print_table(rows, file=file)
    if "export" in manifest:
        print(file=file)
        print_export(manifest["export"], file)
    if args.json:
        print_json(manifest)


def _variable(text: str) -> tuple[str, Any]:
    import msgspec

    key, _, value = text.partition("=")
    try:
        if key.isidentifier():
            return key, msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not KEY=JSON, such as enable_thinking=false or 'name=\"Ada\"'")


def _read_template(location: str) -> str:
    from tokenmill import storage

    try:
        return storage.read(storage.absolute(location)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{storage.redact(location)} is not UTF-8 text. Give --chat-template a Jinja file.") from None
