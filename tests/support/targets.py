"""The two dispatchers behind one fixture, so that a test of the client or a command runs on both."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.fleet import Daemon
from tests.support.redis import RedisServer
from tokenmill import Client, gguf
from tools.llama_source import vocabulary

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Target:
    """`models` maps "llama3", "chatml" and "spm" to what this dispatcher calls them."""

    url: str | None
    models: dict[str, str]

    def flags(self, model: str) -> list[str]:
        return ["--model", self.models[model], *(["--redis", self.url] if self.url else [])]


@pytest.fixture(scope="module")
def model_files(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    folder = tmp_path_factory.mktemp("models")
    gguf.write_vocabulary(
        gguf.read_metadata(vocabulary("gpt-2")),
        folder / "chatml.gguf",
        add_control_tokens=[*(f"<|padding_{number}|>" for number in range(38)), "<|im_end|>", "<|im_start|>"],
        changes={"tokenizer.chat_template": CHATML},
    )
    gguf.write_vocabulary(
        gguf.read_metadata(vocabulary("llama-spm")), folder / "spm.gguf", add_tokens=["<start>", "<end>"]
    )
    return {"llama3": vocabulary("llama-bpe"), "chatml": folder / "chatml.gguf", "spm": folder / "spm.gguf"}


@pytest.fixture(scope="module", params=["local", "fleet"])
def target(
    request: pytest.FixtureRequest, model_files: dict[str, Path], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Target]:
    if request.param == "local":
        yield Target(None, {name: str(path) for name, path in model_files.items()})
        return
    with (
        RedisServer(tmp_path_factory.mktemp("redis")) as redis,
        Daemon(redis.url, model_files, root=tmp_path_factory.getbasetemp()),
    ):
        yield Target(redis.url, {name: name for name in model_files})


@pytest.fixture(scope="module")
def client(target: Target) -> Iterator[Client]:
    with Client(target.url) as client:
        yield client
