"""The manual's tables of options say what the specs say."""

import argparse
import ast
import re
from collections.abc import Iterator

import pytest

from tests import ROOT
from tokenmill.cli import build_parser, summaries
from tokenmill.cli.values import size
from tokenmill.jobs import LONG_JOBS, DatasetSpec, TokenizeSpec
from tokenmill.jobs.base import fields_of
from tokenmill_worker.serve import batch

PAGES = {page.name: page.read_text() for page in sorted(ROOT.glob("docs/*.md"))}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
LONG_FIELDS = [field for job in LONG_JOBS.values() for field in fields_of(job.spec).values()]


def tables(page: str) -> Iterator[list[list[str]]]:
    """Each as rows of cells, the heading first."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", PAGES[page]):
        heading, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in table.splitlines())
        yield [heading, *rows]


def table(page: str, first_heading: str) -> list[list[str]]:
    return next(rows for heading, *rows in tables(page) if heading[0] == first_heading)


def flags_of(command: str) -> set[str]:
    (commands,) = (each for each in build_parser([command])._actions if isinstance(each, argparse._SubParsersAction))
    return set(commands.choices[command]._option_string_actions) - {"-h", "--help"}


@pytest.mark.parametrize("command", [job.command for job in LONG_JOBS.values() if job.command])
def test_the_manual_has_every_flag_of_a_long_job(command):
    assert flags_of(command) - set(FLAG.findall("\n".join(PAGES.values()))) == set()


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_a_table_names_real_flags_and_their_defaults(page):
    real = set().union(*map(flags_of, summaries()))
    for heading, *rows in tables(page):
        for row in (row for row in rows if row[0].startswith("`--")):
            assert set(FLAG.findall(row[0])) <= real, row
            # As "`--ngram 8`", or in a column of its own.
            stated = re.findall(r"`(--[a-z-]+) (\d[\d.]*\w*)`", row[0]) if heading[0] in ("Flag", "Flags") else []
            if "Default" in heading and re.fullmatch(r"\d[\d.]*", default := row[heading.index("Default")].strip("`")):
                stated.append((FLAG.findall(row[0])[0], default))
            for flag, text in stated:
                defaults = [field.default for field in LONG_FIELDS if field.flag == flag]
                assert not defaults or (size(text) if text[-1].isalpha() else float(text)) in defaults, row


def test_the_table_of_tokenize_is_whole():
    rows = table("command-line.md", "Flags")
    assert set(FLAG.findall(" ".join(row[0] for row in rows))) == flags_of("tokenize") - {"--model", "--set", "--redis"}
    choices = {
        flag: values.split("\\|") for row in rows for flag, values in re.findall(r"`(\S+) (\S+\\\|\S+)`", row[0])
    }
    for field in (field for field in fields_of(DatasetSpec).values() if field.flag in choices):
        assert set(choices[field.flag]) == set(re.findall(r"'([^']+)'", str(field.type))), field.flag


def test_the_table_of_small_jobs_is_whole():
    fields, rows = fields_of(TokenizeSpec), table("python-api.md", "Option of `tokenize` and `count`")
    assert {name for row in rows for name in re.findall(r"`(\w+)`", row[0])} == set(fields) - {
        "documents",
        "model",
        "run",
    }
    for name, default, _ in rows:
        if default.startswith("`"):
            assert ast.literal_eval(default.strip("`")) == fields[name.strip("`")].default


def test_the_table_of_small_endpoints_is_whole():
    rows = {row[0]: row[1] for heading, *rows in tables("serve.md") for row in rows}
    listed = {
        path: set(re.findall(r"`(\w+)`", rows[f"`POST /api/{path}`"])) for path in ("count", "tokenize", "decode")
    }
    listed["tokenize"] |= listed["count"]
    bodies = {each.path: each.types["body"] for each in batch.ENDPOINTS if each.method == "POST"}
    assert listed == {path: set(bodies[f"/api/{path}"].__struct_fields__) - {"model"} for path in listed}
