"""Every field of a long job's spec changes its plan's id, unless it is exempt. So a resume never mixes two settings."""

from pathlib import Path
from typing import Any

import pytest
from msgspec import inspect as types

from tests.support import tiny_models
from tests.support.datasets import Steps, chat_row, jsonl, saved, sentences, tokenize
from tokenmill.errors import ModelError
from tokenmill.jobs import LONG_JOBS
from tokenmill.jobs.base import FolderSpec, fields_of
from tokenmill.jobs.fields import Field
from tokenmill_worker.tokenizer import ModelTokenizer

# These say where or how a job runs, and not what it stores.
EXEMPT = {"out", "overwrite", "run", "cwd", "max_rejects", "engine", "audit", "count"}
# The export has a plan of its own, in a folder of its own.
EXEMPT_IN_ONE = {("dataset", "format")}
# The inputs fix what these must name, so another value is refused.
FIXED_BY_INPUTS = {("strip", "model"), ("strip", "overrides")}

TEMPLATE = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</s>{% endfor %}"
CHAT = {"chat": True, "chat_template": TEMPLATE}

# Where the next value of its type will not do. A text that starts with a slash is a file of `folder`.
OTHER_VALUE: dict[str, Any] = {
    "inputs": ["/b.jsonl"],
    "sources": ["/b", "/a"],
    "source": ["/b"],
    "against": ["/b"],
    "files_from": "/list.txt",
    "overrides": {"tokenizer.ggml.add_bos_token": False},
    "keep": ["id"],
    "encoding": "latin-1",
    "eos_token": "<|user|>",
    "chat_template": TEMPLATE + " ",
    "template_vars": {"a": 1},
    "max_length": 500,
    "shard_size": 500,
    "context": 64,
    "pack": 4000,
    "weights": [1.0, 2.0],
    "tokens": 100,
    "where": "length > 6",
    "language": ["en"],
    "rules": ["gopher"],
    "pooling": "last",
    "engine": "llama.cpp",
}
# What a field needs beside it, to have an effect.
NEEDS: dict[str, dict[str, Any]] = {
    "eos_token": {"append_eos": True, "format": "raw"},
    "answer": CHAT,
    "messages_field": CHAT,
    "chat_template": CHAT,
    "template_vars": CHAT,
    "split_text": {"inputs": ["/a.txt"]},
    "overlong": {"max_length": 500},
    "overlap": {"max_length": 500, "overlong": "split"},
    "seed": {"tokens": 200},
    "max_epochs": {"tokens": 200},
}
NEEDS_IN_ONE: dict[tuple[str, str], dict[str, Any]] = {
    ("embed-dataset", "max_length"): {"overlong": "drop", "max_length": 400},
    ("embed-dataset", "overlong"): {"overlong": "drop", "max_length": 400},
    ("embed-dataset", "overlap"): {"overlong": "split"},
    ("dataset", "eos_token"): {"append_eos": True},
}
REQUIRED: dict[str, Any] = {
    "inputs": ["/a.jsonl"],
    "sources": ["/a", "/b"],
    "source": ["/a"],
    "model": "/first.gguf",
}
REQUIRED_IN_ONE: dict[str, dict[str, Any]] = {
    "export": {"format": "parquet"},
    "filter": {"where": "length > 5"},
    "decontaminate": {"against": ["/a"]},
}

# A mirror of metadata has no plan: each of its files says what it was made from.
SPECS = {kind: job.spec for kind, job in LONG_JOBS.items() if issubclass(job.spec, FolderSpec)}
FIELDS = [(kind, name) for kind, spec in SPECS.items() for name in fields_of(spec)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("plans")
    tiny_models.decoder(folder / "first.gguf")
    tiny_models.decoder(folder / "second.gguf", spare_tokens=1)
    for seed, name in enumerate("ab"):
        rows = ({"id": 1, "text": text, **chat_row("Hi", "Ho")} for text in sentences(20, seed=seed, longest=60))
        tokenize(saved(folder / f"{name}.jsonl", jsonl(rows)), folder / name, ModelTokenizer(folder / "first.gguf"))
    saved(folder / "a.txt", b"one\ntwo\n")
    saved(folder / "list.txt", f"{folder}/b.jsonl\n".encode())
    return folder


def another(field: Field, value: Any) -> Any:
    if field.name in OTHER_VALUE:
        return OTHER_VALUE[field.name]
    kind = types.type_info(field.type)
    match kind.types[0] if isinstance(kind, types.UnionType) else kind:
        case types.BoolType():
            return not value
        case types.IntType():
            return (value or 10_000) + 1 if field.name != "overlap" else 1
        case types.FloatType():
            return (value or 0.5) * 0.9
        case types.LiteralType(values=choices):
            return next(choice for choice in reversed(choices) if choice != value)
    return "/second.gguf" if field.name == "model" else f"{value or ''}x"


def plan_id(kind: str, options: dict[str, Any], folder: Path, out: Path) -> str:
    def placed(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(placed, value))
        return f"{folder}{value}" if isinstance(value, str) and value.startswith("/") else value

    known = {name: placed(value) for name, value in options.items() if name in fields_of(SPECS[kind])}
    model = ModelTokenizer(known["model"]) if "model" in fields_of(SPECS[kind]) and known["model"] else None
    return Steps(SPECS[kind](**known, out=str(out)), model).begin().work.key


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), FIELDS)
def test_a_field_changes_the_plan_unless_it_is_exempt(kind, name, folder, tmp_path):
    field = fields_of(SPECS[kind])[name]
    is_exempt = name in EXEMPT or (kind, name) in EXEMPT_IN_ONE
    assert (field.declared.in_plan == "no") == is_exempt
    options = REQUIRED | REQUIRED_IN_ONE.get(kind, {}) | NEEDS_IN_ONE.get((kind, name), NEEDS.get(name, {}))
    if kind == "embed-dataset":
        options["pooling"] = "mean"
    changed = options if name == "out" else options | {name: another(field, options.get(name, field.default))}
    if name == "chat":
        changed |= CHAT
    if (kind, name) in FIXED_BY_INPUTS:
        with pytest.raises(ModelError, match="gives other ids"):
            plan_id(kind, changed, folder, tmp_path)
        return

    before, after = plan_id(kind, options, folder, tmp_path / "one"), plan_id(kind, changed, folder, tmp_path / "two")

    assert (before == after) == is_exempt
