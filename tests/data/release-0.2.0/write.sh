#!/usr/bin/env bash
# The commands that wrote these folders, for tests/seams/test_released.py. Never write them with a later release.
# Run from a checkout of 0.2.0, with its `python` and `tokenmill` on PATH.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir /tmp/example
python -c "
from tests.support import tiny_models
tiny_models.decoder('/tmp/example/decoder.gguf')
tiny_models.encoder('/tmp/example/encoder.gguf')"
cd /tmp/example
cp "$here"/*.jsonl .

texts="texts.jsonl --max-rejects 1 --keep id"
tokenmill tokenize $texts --model decoder.gguf --keep score --keep meta --shard-size 600 --out text
tokenmill tokenize $texts --model decoder.gguf --max-length 40 --overlong split --out chunks
tokenmill tokenize $texts --model encoder.gguf --out uncased
tokenmill tokenize chats.jsonl --chat --keep id --model decoder.gguf --out chats
tokenmill embed uncased --model encoder.gguf --context 32 --overlong split --out embedded-chunks
tokenmill score text --model decoder.gguf --out scored
tokenmill filter scored --where "length > 12" --out curated

for format in megatron datatrove llmc raw; do
  tokenmill export text --format $format --out exports/$format
done
tokenmill export text --format parquet --shuffle 1 --split 0.4 --out exports/parquet
tokenmill export chats --format npy --pack 200 --out exports/npy

cp -r text chunks uncased chats embedded-chunks curated exports "$here"
rm -r /tmp/example
