"""What a metadata job's `out` may replace."""

import json
from pathlib import Path

import pytest

from tests.support import tiny_models as tiny
from tokenmill.errors import StorageError
from tokenmill.jobs import MetadataSpec
from tokenmill_worker.steps.metadata import run_metadata


@pytest.fixture
def model(tmp_path) -> Path:
    return tiny.encoder(tmp_path / "model.gguf")


@pytest.mark.parametrize("held", [None, b"{", b'{"version":3,"name":"mine"}', b"SECRET=1"])
def test_the_model_and_other_files_are_left_alone(model, held, tmp_path):
    out = model if held is None else tmp_path / "other.json"
    out.write_bytes(before := held or model.read_bytes())
    with pytest.raises(StorageError, match="was not written by a metadata job"):
        run_metadata(MetadataSpec(location=str(model), out=str(out)), None)
    assert out.read_bytes() == before


def test_an_empty_file_and_older_metadata_are_replaced(model, tmp_path):
    (out := tmp_path / "model.json").touch()
    for path, architecture in [(model, "bert"), (tiny.decoder(tmp_path / "decoder.gguf"), "llama")]:
        run_metadata(MetadataSpec(location=str(path), out=str(out)), None)
        assert json.loads(out.read_bytes())["metadata"]["general.architecture"] == architecture
