"""`POST /tokenize` on one connection, beside llama-server: `python -m bench.serving`. Llama 3, loopback."""

import json
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import gguf
import numpy as np

from bench.corpora import corpus
from bench.runs import header, row
from tests.support.llama_server import llama_server
from tests.support.serve import Server
from tokenmill import read_metadata
from tools.llama_source import vocabulary

ROUNDS = 41
LONG_SIZE = 30_000
# The requests of one round. No text is sent twice.
REQUESTS = {"A post": 500, "30 kB of prose": 25}
WIDTH = 64


def write_model(path: Path) -> None:
    """Llama 3's vocabulary with one layer of zeros, since llama-server starts only with weights."""
    metadata = read_metadata(vocabulary("llama-bpe"))
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in metadata.items():
        if key.startswith("tokenizer."):
            is_array = metadata.types[key].startswith("array")
            kind = gguf.GGUFValueType["ARRAY" if is_array else metadata.types[key].upper()]
            writer.add_key_value(key, list(value) if is_array else value, kind)
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tensor("token_embd.weight", np.zeros((len(metadata["tokenizer.ggml.tokens"]), WIDTH), np.float16))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.zeros(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def texts(name: str) -> Iterator[str]:
    with corpus(name).open("rb") as lines:
        yield from (json.loads(line)["text"] for line in lines)


def long_texts() -> Iterator[str]:
    joined = ""
    for text in texts("prose"):
        joined += text
        if len(joined) >= LONG_SIZE:
            yield joined[:LONG_SIZE]
            joined = ""


def request(text: str) -> bytes:
    body = json.dumps({"content": text}).encode()
    return b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def send(port: int, requests: list[bytes]) -> tuple[float, list[bytes]]:
    """Requests a second, and the replies. A bare socket, since an HTTP library takes longer than either server."""
    replies: list[bytes] = []
    start = time.perf_counter()
    while len(replies) < len(requests):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in requests[len(replies) :]:
                connection.sendall(data)
                head, _, body = connection.recv(1 << 16).lower().partition(b"\r\n\r\n")
                size = int(re.findall(rb"content-length: (\d+)", head)[0])
                replies.append(body + connection.recv(size - len(body), socket.MSG_WAITALL))
                # llama-server closes a connection after 100 requests.
                if b"connection: close" in head:
                    break
    return len(requests) / (time.perf_counter() - start), replies


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_model(model := Path(scratch, "llama3.gguf"))
        with Server("--model", model, cwd=Path(scratch)) as server, llama_server(model) as peer:
            header("Requests a second", "tokenmill", "llama-server", "× llama-server")
            for (name, count), source in zip(REQUESTS.items(), (texts("posts"), long_texts()), strict=True):
                rates = []
                for _ in range(ROUNDS):
                    requests = list(map(request, islice(source, count)))
                    speeds, replies = zip(
                        *(send(port, requests) for port in (server.port, peer.base_url.port)), strict=True
                    )
                    ours, theirs = ([json.loads(reply)["tokens"] for reply in side] for side in replies)
                    assert ours == theirs, "The ids differ."
                    rates.append(speeds)
                ours, theirs = map(median, zip(*rates, strict=True))
                row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
