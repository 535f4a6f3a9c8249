"""What batches cost: requests and bytes on S3, and memory."""

import os
import subprocess
import sys

import pytest

from tests.support.datasets import jsonl, saved, sentences, tokenize
from tokenmill import open_dataset
from tokenmill.storage import s3_client

MEMORY = """
import sys
from tokenmill import open_dataset

for _ in open_dataset([sys.argv[1]] * int(sys.argv[2])).batches(2048, batch_size=8):
    pass
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """About 5 million tokens, in short documents and then in long ones, which misleads a guess at their offsets."""
    texts = sentences(6000) * 10 + sentences(200, longest=3000) * 5
    return saved(tmp_path_factory.mktemp("costs") / "a.jsonl", jsonl(texts))


@pytest.mark.parametrize("copies", [1, 10])
def test_s3_is_read_in_long_stretches_and_each_rank_reads_its_share(corpus, bucket, copies):
    tokenize(corpus, f"{bucket}/out")
    dataset, sizes = open_dataset([f"{bucket}/out"] * copies), []
    with s3_client.calling("read", bucket) as (client, _, _):
        client.meta.events.register("after-call.s3", lambda parsed, **_: sizes.append(parsed["ContentLength"]), "sizes")
    try:
        for world_size in (1, 2, 8):
            sizes.clear()
            rows = sum(
                len(batch["labels"]) for batch in dataset.batches(2048, batch_size=4, rank=0, world_size=world_size)
            )
            assert 0 < len(sizes) <= rows / 50
            assert sum(sizes) <= 2 * dataset.manifest["tokens"] * 2 / world_size
    finally:
        client.meta.events.unregister("after-call.s3", unique_id="sizes")


@pytest.mark.extended
@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="Linux reports the peak")
def test_memory_is_flat(corpus, tmp_path):
    tokenize(corpus, tmp_path / "out", "llama-bpe")
    commands = ([sys.executable, "-c", MEMORY, tmp_path / "out", str(copies)] for copies in (25, 250))
    small, large = (int(subprocess.check_output(command)) / 1000 for command in commands)
    print(f"{small:.0f} MB, and {large:.0f} MB at ten times the size")
    assert large < min(500, 1.2 * small)
