"""The image by itself."""

import os
from pathlib import Path

from tests.deploy.containers.engine import Engine
from tests.deploy.containers.images import IMAGE
from tests.deploy.containers.site import HUB_MODEL, HUB_TOKEN, TOKENIZER, hashes, write_corpus
from tests.support.cli import tokenmill
from tests.support.http import Hub
from tests.support.real_tokenizers import real_tokenizer


def test_any_user_tokenizes_with_a_hub_model(engine: Engine, hub: Hub, tmp_path: Path) -> None:
    (data := tmp_path / "data").mkdir()
    os.chown(data, 1234, 1234)
    corpus = write_corpus(data / "corpus.jsonl", 100)
    flags = [
        "--user=1234:1234",
        f"--volume={data}:/data",
        f"--env=HF_ENDPOINT={hub.url}",
        f"--env=HF_TOKEN={HUB_TOKEN}",
    ]
    engine.docker("run", "--rm", *flags, IMAGE, "tokenize", "corpus.jsonl", "--model", HUB_MODEL, "--out", "out")
    tokenmill("tokenize", corpus, "--model", real_tokenizer(TOKENIZER), "--out", tmp_path / "calm")
    assert hashes(data / "out") == hashes(tmp_path / "calm")


def test_it_runs_as_its_own_user_and_holds_no_compiler(engine: Engine) -> None:
    script = "id -u; command -v cc gcc g++ cmake; pip check"
    found = engine.docker("run", "--rm", "--entrypoint=sh", IMAGE, "-c", script)
    assert found.splitlines() == ["10001", "No broken requirements found."]
