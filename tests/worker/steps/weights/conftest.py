import pytest

from tests.support import tiny_models as tiny
from tokenmill_worker.tokenizer import ModelTokenizer


@pytest.fixture(scope="module")
def decoder(tmp_path_factory) -> ModelTokenizer:
    return ModelTokenizer(tiny.decoder(tmp_path_factory.mktemp("models") / "decoder.gguf"))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory) -> ModelTokenizer:
    return ModelTokenizer(tiny.encoder(tmp_path_factory.mktemp("models") / "encoder.gguf"))
