"""The command of any long job, made from its spec."""

import argparse
import sys
import time
from contextlib import ExitStack
from typing import Any

from tokenmill.cli import options, reports
from tokenmill.cli.flags import add_flag
from tokenmill.cli.progress import run_job
from tokenmill.cli.terminal import print_json
from tokenmill.errors import TO_RESUME, UsageError
from tokenmill.jobs import STDIN, FilesSpec, shared
from tokenmill.jobs.base import fields_of
from tokenmill.jobs.files import RUNNING
from tokenmill.jobs.registry import LongJob
from tokenmill.wording import option


class LongCommand:
    def __init__(self, job: LongJob) -> None:
        self._job = job
        self._fields = [field for field in fields_of(job.spec).values() if not field.declared.python_only]

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        headings = dict.fromkeys([*(field.declared.group for field in self._fields), RUNNING])
        groups: dict[str | None, Any] = {
            heading: parser.add_argument_group(heading) if heading else parser for heading in headings
        }
        alternatives: dict[str, Any] = {}
        for field in self._fields:
            group, either = groups[field.declared.group], field.declared.either
            if either and either not in alternatives:
                alternatives[either] = group.add_mutually_exclusive_group()
            add_flag(alternatives[either] if either else group, field)
        options.add_json(parser)
        if self._job.spec.needs_weights:
            _add_gpus(groups.get(shared.THE_MODEL, parser))
        options.add_workers(groups[RUNNING])
        options.add_redis(groups[RUNNING])
        groups[RUNNING].add_argument(
            "--detach", action="store_true", help="with --redis, print the job's id and return"
        )

    def run(self, args: argparse.Namespace) -> int:
        started = time.perf_counter()
        is_dry_run = getattr(args, "count", False)
        with ExitStack() as stack:
            given = self._given(args)
            resume = "" if is_dry_run or "-" in getattr(args, "inputs", ()) else TO_RESUME
            if is_dry_run and not args.redis:
                given["out"] = _scratch(stack)
            # Standard input can be read only once, so the flags are checked first.
            self._job.spec(**given).check()
            if issubclass(self._job.spec, FilesSpec) and "-" in (*args.inputs, args.files_from):
                given |= _save_stdin(args, stack)
            result = run_job(args, self._job.spec(**given), resume=resume)
        if result is not None:
            from tokenmill.storage import redact

            ended = reports.Ended(result, None if is_dry_run else redact(args.out), time.perf_counter() - started)
            getattr(reports, self._job.report)(ended, sys.stderr if args.json else sys.stdout)
            if args.json:
                print_json(result)
        return 0

    def _given(self, args: argparse.Namespace) -> dict[str, Any]:
        given: dict[str, Any] = {}
        for field in self._fields:
            value = getattr(args, field.name)
            if value is not None and field.declared.written == "file":
                given[field.name] = _read_text(field.name, value)
            elif value is not None:
                given[field.name] = tuple(value) if isinstance(value, list) else value
        return given


def _add_gpus(group: Any) -> None:
    group.add_argument("--gpus", metavar="LIST", help="run one worker on each of these GPUs, such as 0,1 or all")
    group.add_argument(
        "--gpu-layers", metavar="N|all", type=options.layers, help="the layers on a GPU (default with --gpus: all)"
    )


def _read_text(field: str, location: str) -> str:
    from tokenmill import storage

    try:
        return storage.read(storage.absolute(location)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{storage.redact(location)} is not UTF-8 text. Give {option(field)} a text file.") from None


def _save_stdin(args: argparse.Namespace, stack: ExitStack) -> dict[str, Any]:
    """The fields of the spec that name the copy."""
    from tokenmill.cli import stdin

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
