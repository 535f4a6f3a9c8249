"""LLaMA-Factory's demo files get the masks that their fields call for."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import pytest

from tests.support.chats import CHATML, templates
from tests.support.datasets import tokenize
from tests.support.trainers import llama_factory_demos
from tokenmill import open_dataset
from tokenmill.errors import InputError

pytestmark = pytest.mark.extended

END = "<|im_end|>"


def run(name: str, out: Path, template: str = CHATML, **options: Any) -> tuple[list[Any], list[list[str]], Any]:
    """The file's rows, each document's runs of learnt text, and the manifest."""
    path = llama_factory_demos() / name
    text = path.read_text(encoding="utf-8")
    rows = list(map(json.loads, text.split("\n")[:-1])) if name.endswith(".jsonl") else json.loads(text)
    manifest = tokenize(str(path), out, "qwen2", chat=True, chat_template=template, **options)
    dataset, learnt = open_dataset(out), []
    for index in range(len(dataset)):
        runs = groupby(zip(dataset.mask(index), dataset.pieces(index), strict=True), key=lambda pair: pair[0])
        learnt.append([b"".join(piece for _, piece in pairs).decode() for flag, pairs in runs if flag])
    return rows, learnt, manifest


def ended(*answers: str) -> list[str]:
    """The header's newline and those that start an answer are one token, which is learnt."""
    return ["\n" * answer.lstrip(" ").startswith("\n") + answer + END for answer in answers]


@pytest.mark.parametrize("name", ["alpaca_en_demo.json", "alpaca_zh_demo.json", "identity.json"])
def test_alpaca(name: str, tmp_path: Path) -> None:
    rows, learnt, manifest = run(name, tmp_path)
    assert learnt == [ended(row["output"]) for row in rows]
    assert manifest["shape_alpaca"] == len(rows)
    for row, index in zip(rows, range(50), strict=False):
        asked = f"{row['instruction']}\n{row['input']}" if row["input"] else row["instruction"]
        assert b"".join(open_dataset(tmp_path).pieces(index)).decode().startswith(f"<|im_start|>user\n{asked}{END}")


@pytest.mark.parametrize("answer", ["chosen", "rejected"])
def test_dpo(answer: str, tmp_path: Path) -> None:
    rows, learnt, _ = run("dpo_en_demo.json", tmp_path / "old", answer=answer)
    assert learnt == [ended(row[answer]["value"]) for row in rows]
    rows, learnt, _ = run("v1_dpo_demo.jsonl", tmp_path / "new", answer=answer)
    assert learnt == [ended(row[f"{answer}_messages"][-1]["content"][0]["value"]) for row in rows]


def test_kto(tmp_path: Path) -> None:
    rows, learnt, manifest = run("kto_en_demo.json", tmp_path)
    liked = [row["messages"] for row in rows if row["label"]]
    assert learnt == [ended(*(it["content"] for it in chat if it["role"] == "assistant")) for chat in liked]
    assert manifest["dropped"] == manifest["thumbs_down"] == len(rows) - len(liked) > 100


def test_loss_weights(tmp_path: Path) -> None:
    rows, learnt, _ = run("v1_sft_demo.jsonl", tmp_path)
    assert learnt == [
        ended(*(it["content"][0]["value"] for it in row["messages"] if it["loss_weight"])) for row in rows
    ]


def test_reasoning_and_calls_in_parts(tmp_path: Path) -> None:
    rows, learnt, _ = run("reason_tool_use_demo_50.jsonl", tmp_path, templates()["Qwen-Qwen3-0.6B"])
    for row, turns in zip(rows, learnt, strict=True):
        answers = [message["content"] for message in row["messages"] if message["role"] == "assistant"]
        for parts, turn in zip(answers, turns, strict=True):
            for part in parts[1:]:
                is_call = part["type"] == "tool_call"
                assert (
                    json.dumps(json.loads(part["value"]), ensure_ascii=False) if is_call else part["value"].strip()
                ) in turn
        assert answers[-1][0]["value"].strip() in turns[-1]


@pytest.mark.parametrize("name", ["mllm_demo.json", "mllm_audio_demo.json", "mllm_video_demo.json"])
def test_media_is_rejected(name: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match="only text can be tokenized"):
        run(name, tmp_path)
