"""A damaged file gets an error with its cause and offset, in little memory."""

import os
import random
import struct
import tracemalloc

import pytest

from tests.fuzz_gguf import SEEDS, check
from tests.support.headers import header
from tokenmill.errors import GGUFError
from tokenmill.gguf import read_metadata
from tokenmill.gguf.parser import MAX_NESTING, parse

STRING, ARRAY, FLOAT64 = 8, 9, 12
KEY = struct.pack("<Q", 1) + b"k"


def start(tensors=0, keys=1):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def nested(depth):
    return start() + KEY + struct.pack("<I", ARRAY) + struct.pack("<IQ", ARRAY, 1) * (depth - 1) + bytes(12)


DAMAGE = {
    "offset 0: not a GGUF file: the file is empty": b"",
    "offset 0: .* Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "offset 0: .* HTML": b"\n<!DOCTYPE html><title>401</title>",
    "offset 0: .* old GGML": b"tjgg\3\0\0\0",
    "offset 0: .* safetensors": struct.pack("<Q", 9) + b'{"a": {}}',
    "offset 0: .* starts with b'PK": b"PK\3\4 and so on",
    "offset 4: GGUF version 1 ": b"GGUF\1\0\0\0" + bytes(8),
    "offset 4: GGUF version 4 ": b"GGUF\0\0\0\4" + bytes(16),
    "offset 8: the file is cut short in the header": start()[:12],
    "offset 8: the header claims 1,099,511,627,776 tensors": start(tensors=2**40),
    "offset 16: the header claims 18,446,744,073,709,551,615 keys": start(keys=2**64 - 1),
    "offset 24: the name of key 1 is empty": start() + bytes(100),
    "offset 24: the name of key 1 is not UTF-8": start() + KEY[:8] + b"\xff" + bytes(5),
    "offset 33: key 'k' has the unknown value type 13": start() + KEY + struct.pack("<I", 13),
    "offset 37: key 'k' claims 1,000 bytes, but the file ends at 45": start() + KEY + struct.pack("<IQ", STRING, 1000),
    "offset 41: key 'k' claims 9,000,000,000 elements": start() + KEY + struct.pack("<IIQ", ARRAY, STRING, 9 * 10**9),
    "offset 38: duplicate key 'k'": start(keys=2) + (KEY + bytes(5)) * 2,
    "offset 49: duplicate tensor 'k'": start(tensors=2, keys=0) + (KEY + bytes(16)) * 2,
    "offset 33: tensor 'k' has 99 dimensions": start(1, 0) + KEY + struct.pack("<I", 99) + bytes(1000),
    "offset 33: tensor 'k' has an impossible shape": start(1, 0) + KEY + struct.pack("<IQQIQ", 2, 2**40, 2**40, 0, 0),
    "offset 229: key 'k' nests arrays past the limit of 16": nested(100_000),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_the_cause_and_offset_are_named(tmp_path, message):
    path = tmp_path / "model.gguf"
    path.write_bytes(DAMAGE[message])
    with pytest.raises(GGUFError, match=f"model.gguf, {message}"):
        read_metadata(path)


def test_nesting_up_to_the_limit_is_read():
    assert str(parse(nested(MAX_NESTING), "test")["k"]) == "[" * MAX_NESTING + "]" * MAX_NESTING


@pytest.mark.parametrize(
    "data",
    [
        start(keys=10**9),
        start() + struct.pack("<Q", 10**8),
        start() + KEY + struct.pack("<IQ", STRING, 10**10),
        start() + KEY + struct.pack("<IIQ", ARRAY, STRING, 10**9),
        start() + KEY + struct.pack("<IIQ", ARRAY, ARRAY, 10**7),
        start(keys=2) + KEY + struct.pack("<IQ", STRING, 10**8),
        start(keys=2) + KEY + struct.pack("<IIQ", ARRAY, FLOAT64, 10**7),
    ],
    ids=["keys", "name", "string", "strings", "arrays", "string below the limit", "numbers below the limit"],
)
def test_a_wrong_count_that_fits_in_a_huge_file_is_refused_in_little_memory(tmp_path, data):
    path = tmp_path / "model.gguf"
    path.write_bytes(data)
    os.truncate(path, 40 * 10**9)
    tracemalloc.start()
    try:
        with pytest.raises(GGUFError, match=r"the limit of|key 2 is empty"):
            read_metadata(path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", SEEDS, ids=["little", "big"])
def test_a_header_cut_anywhere_is_refused(seed):
    for size in range(1, len(seed)):
        with pytest.raises(GGUFError, match="cut short"):
            parse(seed[:size], "test")


def test_mutated_headers_are_read_or_refused():
    generator = random.Random(6)
    verdicts = set()
    for _ in range(2000):
        data = bytearray(generator.choice(SEEDS))
        for _ in range(generator.randint(1, 3)):
            place = generator.randrange(len(data))
            data[place : place + generator.choice([0, 1, 1, 1])] = generator.choice(
                [b"\0", b"\t", b"\x1b", b"\xff", b""]
            )
        verdicts.add(check(bytes(data)))
    assert verdicts == {True, False}


def test_a_file_overwritten_after_it_was_read_does_not_change_its_metadata(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(header({"words": ("array[string]", ["kept"] * 5000)}))
    metadata = read_metadata(path)
    path.write_bytes(b"")
    assert metadata["words"] == ["kept"] * 5000
