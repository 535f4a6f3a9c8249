"""Messages name a request's fields, and every kind of long job has an endpoint."""

import argparse
from importlib import import_module
from typing import get_args

import pytest

from tokenmill.jobs import DatasetSpec, ExportSpec, LongSpec
from tokenmill_worker.serve.flags import with_fields
from tokenmill_worker.serve.long_jobs import KINDS


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use --text-field content.", 'Use "text_field": "content".'),
        ("Use --engine llama.cpp, and report it.", 'Use "engine": "llama.cpp", and report it.'),
        ("Give --max-rejects N.", 'Give "max_rejects": N.'),
        ("--pack 512 is too long; raise --pack.", '"pack": 512 is too long; raise "pack".'),
        ("Use another --out, or give --overwrite to start.", 'Use another "out", or give "overwrite": true to start.'),
        ("Another plan: --no-add-special differs.", 'Another plan: "add_special": false differs.'),
        ("Another plan: --template-var differs.", 'Another plan: "template_vars" differs.'),
        ("Give --template-var KEY=JSON.", 'Give "template_vars": {"KEY": "JSON"}.'),
        ("The model's text needs --chat. It's not set.", "The model's text needs \"chat\": true. It's not set."),
    ],
)
def test_a_flag_becomes_its_field(message: str, expected: str) -> None:
    assert with_fields(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Start `tokenmill tokenize --out DIR`.",
        "Start the server with --model, or another --root.",
        "/data/a--out and /data/ --out.jsonl cannot be read.",
        """No field "a --out b" or 'a --keep b'.""",
    ],
)
def test_commands_other_flags_and_users_text_stay(message: str) -> None:
    assert with_fields(message) == message


@pytest.mark.parametrize(("command", "spec"), [("tokenize", DatasetSpec), ("export", ExportSpec)])
def test_every_flag_that_sets_a_field_is_known(command: str, spec: type[LongSpec]) -> None:
    parser = argparse.ArgumentParser()
    import_module(f"tokenmill.cli.{command}").add_arguments(parser)
    options = {flag: action.dest for action in parser._actions for flag in action.option_strings}
    for flag, field in options.items():
        if field in spec.__struct_fields__ and field != "model":
            assert with_fields(flag).startswith(f'"{field}"')


def test_every_kind_of_long_job_has_an_endpoint() -> None:
    assert {spec for _, spec, _ in KINDS} == set(get_args(LongSpec))
