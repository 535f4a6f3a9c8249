"""A local model's requests: short ones in the server's process, and the others in side processes."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.redis import eventually
from tests.support.reference import reference
from tests.support.serve import Server, refusal, write_lines
from tokenmill import open_dataset
from tokenmill_worker.serve.bodies import SHORT_SIZE
from tools.llama_source import vocabulary

SMALL = vocabulary("llama-spm")
LONG = "Hello wörld. " * (SHORT_SIZE // 10)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", '{"content": "Hello<|eot_id|> \\ud800", "add_special": true}'),
        ("/tokenize", '{"content": ["a", 7, "🦙"], "with_pieces": true}'),
        ("/tokenize", '{"content": [999999]}'),
        ("/detokenize", '{"tokens": [9906, 1917]}'),
        ("/api/tokenize", '{"documents": ["<|eot_id|>"], "pieces": true, "find_controls": true}'),
        ("/api/count", '{"documents": ["a", ""]}'),
        ("/api/count", '{"documents": [], "model": "other"}'),
        ("/api/decode", '{"documents": [[9906], [-1]]}'),
    ],
)
def test_a_long_body_gets_the_reply_of_a_short_one(local_server: Server, path: str, body: str) -> None:
    short, long = (local_server.http.post(path, content=text) for text in (body, body.ljust(SHORT_SIZE + 1)))
    assert (short.status_code, short.text) == (long.status_code, long.text)
    assert short.status_code < 500


def test_short_requests_need_no_other_process_and_never_wait_for_a_long_one(tmp_path: Path) -> None:
    (tmp_path / "pickle.py").write_text("raise SystemExit('A file among the data was imported.')")
    expected = {"tokens": reference("llama-spm").ids(LONG.encode())}
    with Server("--model", SMALL, "--workers", 1, cwd=tmp_path) as server, ThreadPoolExecutor() as threads:
        children = psutil.Process(server.process.pid).children
        assert server.post("/tokenize", content="Hello") == {"tokens": [15043]}
        server.post("/api/count", documents=[LONG[:10_000]] * 3)
        assert not children()
        server.post("/tokenize", content=LONG[:10_000], with_pieces=True)

        (side,) = children()
        side.suspend()
        long = threads.submit(server.post, "/tokenize", content=LONG)
        for _ in range(50):
            assert server.post("/api/count", documents=["Hello"]) == {"counts": [2]}
        assert not long.done()
        side.resume()
        assert long.result() == expected
    assert not psutil.wait_procs([side], 60)[1]


def test_a_side_process_that_hangs_is_ended_and_its_successor_must_have_the_same_model(tmp_path: Path) -> None:
    shutil.copy(SMALL, tmp_path / "model.gguf")
    with Server("--model", "model.gguf", "--timeout", 5, cwd=tmp_path) as server:
        server.post("/tokenize", content=LONG)
        (side,) = psutil.Process(server.process.pid).children()
        side.suspend()
        refusal(server.http.post("/tokenize", json={"content": LONG}), 504)
        eventually(lambda: not side.is_running(), "its end")
        shutil.copy(vocabulary("bert-bge"), tmp_path / "new.gguf")
        (tmp_path / "new.gguf").replace(tmp_path / "model.gguf")
        assert "has changed" in refusal(server.http.post("/tokenize", json={"content": LONG}), 409)


def test_the_servers_overrides_hold_for_every_kind_of_request(tmp_path: Path) -> None:
    write_lines(tmp_path / "in.jsonl", good=1)
    with Server("--model", SMALL, "--set", "tokenizer.ggml.bos_token_id=7", cwd=tmp_path) as server:
        for text in ("Hello", LONG):
            assert server.post("/tokenize", content=text, add_special=True)["tokens"][0] == 7
        own = {"tokenizer.ggml.add_eos_token": True}
        assert server.post("/api/tokenize", documents=[""], overrides=own)["documents"] == [{"tokens": [7, 2]}]
        server.ended(server.post("/api/datasets", inputs=["in.jsonl"], out="out"))
        assert open_dataset(tmp_path / "out")[0][0] == 7


def test_a_body_survives_an_offer_of_http2_and_an_endless_header_is_refused(local_server: Server) -> None:
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert local_server.http.post("/tokenize", json={"content": "Hello"}, headers=offer).json() == {"tokens": [9906]}
    with socket.create_connection(("127.0.0.1", local_server.port), timeout=60) as connection:
        with suppress(ConnectionError):
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nLong: " + b"a" * 100_000)
        assert connection.recv(12) == b"HTTP/1.1 400"
