"""The lines that an export prints load all of it, and nothing else."""

import glob
import shlex
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support.chats import CHATML
from tests.support.cli import tokenmill
from tests.support.datasets import Steps, chat_row, derive, documents, export, jsonl, saved, sentences, tokenize
from tests.support.reference import shipped_model
from tokenmill.dataset.verify import find_export_faults
from tokenmill.errors import DatasetError
from tokenmill.jobs import ExportSpec, MixSpec


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("source")
    tokenize(saved(folder / "a.jsonl", jsonl(sentences(200))), folder / "out", "gpt-2", append_eos=True)
    return folder / "out"


def executed(record: dict[str, Any]) -> dict[str, Any]:
    names = {"np": np}
    exec("\n".join(record["settings"]), names)
    return names


def test_npy_and_raw_cover_every_part(source: Path, tmp_path: Path) -> None:
    names = executed(export(source, tmp_path / "it's {0}", "npy", split=0.2, part_size=2000))
    assert len(names["tokens"]) > 2
    parts = zip(
        names["tokens"] + names["validation_tokens"], names["offsets"] + names["validation_offsets"], strict=True
    )
    rows = [row.tolist() for tokens, offsets in parts for row in np.split(tokens, offsets[1:-1].tolist())]
    assert sorted(rows) == sorted(documents(source))

    flat = [token for ids in documents(source) for token in ids]
    assert np.concatenate(executed(export(source, tmp_path / "cut", "raw", part_size=2000))["train"]).tolist() == flat
    assert executed(export(source, tmp_path / "whole", "raw"))["train"].tolist() == flat


@pytest.mark.slow
def test_npy_loads_a_chats_mask_and_a_packs_lengths(tmp_path: Path) -> None:
    path = saved(tmp_path / "chats.jsonl", jsonl([chat_row("Hi", "Hello")] * 3))
    tokenize(path, tmp_path / "chats", "qwen2", chat=True, chat_template=CHATML)
    names = executed(export(tmp_path / "chats", tmp_path / "out", "npy", pack=100))
    assert names["tokens"][names["mask"] == 1].tolist() == [9707, 151645] * 3
    assert names["seq_lengths"].tolist() == [12] * 3


@pytest.mark.slow
def test_a_template_that_is_not_the_models_own_goes_with_the_export(tmp_path: Path) -> None:
    path, out = saved(tmp_path / "chats.jsonl", jsonl([chat_row("Hi", "Hello")])), tmp_path / "out"
    own = shipped_model("qwen2").chat_templates["default"]
    for name, template in (("other", CHATML), ("own", own), ("third", f"Hi{CHATML}")):
        tokenize(path, tmp_path / name, "qwen2", chat=True, chat_template=template)
    file = out / "chat_template.jinja"
    for _ in range(2):
        record = export(tmp_path / "other", out, "parquet")
        assert file.read_text() == CHATML and not list(find_export_faults(str(out), record))
        assert eval(record["settings"][1], {"SFTConfig": dict})["chat_template_path"] == str(file)
        file.unlink()
    assert str(file) in export(tmp_path / "other", out, "npy", overwrite=True)["settings"][-1]
    assert "chat_template" not in export(tmp_path / "own", out, "parquet", overwrite=True)["settings"][1]
    assert not file.exists()

    file.write_text("A user's own.")
    with pytest.raises(DatasetError, match=r"chat_template\.jinja .*Move it away"):
        export(tmp_path / "other", out, "parquet", overwrite=True)
    with pytest.raises(DatasetError, match="different chat templates"):
        Steps(ExportSpec((f"{tmp_path}/other", f"{tmp_path}/third"), out=f"{out}2", format="npy")).begin()

    # A step that joins datasets hides neither a template nor a clash of two.
    derive(MixSpec, [tmp_path / "own", tmp_path / "other"], tmp_path / "two")
    export(tmp_path / "two", tmp_path / "joined", "npy")
    assert (tmp_path / "joined/chat_template.jinja").read_text() == CHATML
    derive(MixSpec, [tmp_path / "two", tmp_path / "third"], tmp_path / "three")
    derive(MixSpec, [tmp_path / "own", tmp_path / "three"], tmp_path / "four")
    with pytest.raises(DatasetError, match="different chat templates"):
        export(tmp_path / "four", tmp_path / "clash", "npy")


def test_the_summary_says_that_transformers_can_differ(source: Path, tmp_path: Path) -> None:
    assert "AutoTokenizer can differ" in tokenmill("export", source, "--out", tmp_path, "--format", "raw").stdout


def test_the_printed_command_gives_nanotron_its_name(source: Path, tmp_path: Path) -> None:
    out = tmp_path / "it's [a]"
    command = export(source, out, "datatrove", part_size=2000)["settings"][-1].removeprefix("# ")
    subprocess.run(command.replace("NAME", "owner/model", 1), shell=True, check=True)
    assert {path.read_text().split()[0] for path in out.glob("*.metadata")} == {"owner/model|2"}


@pytest.mark.parametrize(("part_size", "split"), [(None, None), (2000, 0.2)])
def test_llmcs_patterns_match_only_the_parts(source: Path, tmp_path: Path, part_size: Any, split: Any) -> None:
    out = tmp_path / "a [b]"
    record = export(source, out, "llmc", part_size=part_size, split=split)
    (out / "train-old.bin").touch()
    _, _, train, _, validation = shlex.split(record["settings"][0])
    for pattern, name in ((train, "train"), (validation, "validation" if split else "train")):
        expected = [f"{out}/{part['name']}.bin" for part in record["parts"] if part["split"] == name]
        assert sorted(glob.glob(pattern)) == expected
