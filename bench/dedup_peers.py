"""One peer's work on a JSONL file, with word 5-grams and 112 hashes: `python bench/dedup_peers.py PEER CORPUS OUT`."""

import sys
from pathlib import Path


def rensa(corpus: Path, out: Path) -> None:
    """Signatures only. It finds no copies, and writes nothing."""
    import orjson
    from rensa import RMinHash

    with corpus.open("rb") as lines:
        for line in lines:
            words = orjson.loads(line)["text"].split()
            signature = RMinHash(112, 0)
            signature.update(list(map(" ".join, zip(words, words[1:], words[2:], words[3:], words[4:], strict=False))))
            signature.digest()


def datatrove(corpus: Path, out: Path) -> None:
    """Its four stages with their defaults, one task at a time, and the output not compressed."""
    import xxhash
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    # It gives xxhash strings, which release 4 refuses.
    digest = xxhash.xxh64_intdigest
    xxhash.xxh64_intdigest = lambda data: digest(data.encode() if isinstance(data, str) else data)
    signatures, buckets, removals, kept = (str(out / name) for name in ("signatures", "buckets", "removals", "kept"))
    reader = JsonlReader(str(corpus.parent), glob_pattern=corpus.name)
    stages = [
        ([reader, minhash.MinhashDedupSignature(signatures)], 1),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, removals)], 1),
        ([reader, minhash.MinhashDedupFilter(removals), JsonlWriter(kept, compression=None)], 1),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=1, logging_dir=str(out / f"log-{number}")).run()


if __name__ == "__main__":
    {"rensa": rensa, "datatrove": datatrove}[sys.argv[1]](*map(Path, sys.argv[2:]))
