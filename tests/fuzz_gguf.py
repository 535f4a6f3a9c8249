"""Coverage-guided fuzzing of the GGUF parser: `python -m tests.fuzz_gguf -max_total_time=60`. It needs atheris."""

import io
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.headers import EVERY_TYPE, TENSORS, header
from tokenmill.cli.metadata_text import print_metadata
from tokenmill.errors import GGUFError
from tokenmill.gguf import Metadata
from tokenmill.gguf.parser import parse
from tokenmill.gguf.summary import summarize
from tokenmill.gguf.writer import encode_header

SEEDS = [header(EVERY_TYPE, tensors=TENSORS, byte_order=order) for order in ("little", "big")]


def check(data: bytes) -> bool:
    """Whether the parser takes these bytes. If it does, everything downstream must take them too."""
    try:
        found = parse(data, "fuzzed")
    except GGUFError as error:
        assert str(error).startswith("fuzzed, offset ")
        return False
    assert Metadata.from_json(found.to_json()).to_json() == found.to_json()
    layout = {"tensors": found.tensors, "version": found.version, "byte_order": found.byte_order}
    written = encode_header(found, found.types, **layout)
    assert len(written) == found.header_size
    assert parse(written, "written").to_json() == found.to_json()
    summarize(found)
    with redirect_stdout(io.StringIO()) as shown:
        print_metadata(found)
    assert "\x1b" not in shown.getvalue()
    return True


if __name__ == "__main__":
    import atheris

    atheris.instrument_all()
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
