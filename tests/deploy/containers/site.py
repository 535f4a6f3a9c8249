"""What lies around each deployment: a Hub with a real tokenizer, a corpus, and what a local run makes of them."""

import hashlib
import json
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.deploy.containers.engine import HOST
from tests.support.http import Hub, WebServer, serving
from tests.support.real_tokenizers import real_tokenizer
from tokenmill import storage

TOKENIZER = "olmo2"
HUB_MODEL = "hf://tests/olmo2"
HUB_TOKEN = "dummy-hub-token"


@contextmanager
def running_hub(folder: Path) -> Iterator[Hub]:
    """The model is gated, so a deployment must pass the token on."""
    downloads = WebServer(folder / "downloads")
    hub = Hub(folder / "hub", downloads=downloads, token=HUB_TOKEN)
    with serving(downloads, host=HOST), serving(hub, host=HOST):
        files = {path.name: path.read_bytes() for path in real_tokenizer(TOKENIZER).iterdir() if path.is_file()}
        hub.commit(HUB_MODEL.removeprefix("hf://"), files)
        yield hub


def write_corpus(path: Path, documents: int) -> Path:
    """Seeded JSONL of about 2 kB a document. Every tenth is a copy of an earlier one, with a word added."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlué", k=chance.randint(1, 9))) for _ in range(5000)]
    texts: list[str] = []
    for number in range(1, documents + 1):
        texts.append(" ".join(chance.choices(words, k=300)) if number % 10 else f"{chance.choice(texts)} again")
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def hashes(out: Path | str) -> dict[str, str]:
    """A hash of each array of a dataset, or each file of ids of an export.

    Names lose the plan's id, which depends on where the input lay.
    """
    found = {
        re.sub(r"^[0-9a-f]{16}", "", Path(entry.location).name): hashlib.sha256(storage.read(entry)).hexdigest()
        for entry in storage.walk(str(out))
        if re.search(r"(\.npy|\.bin|\.idx|/train-\d+\.parquet)$", entry.location)
    }
    assert found, f"{out} holds nothing"
    return found
