"""The HTTP API on local workers."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from tests.support.redis import eventually
from tests.support.reference import reference
from tests.support.serve import Server, refusal, write_lines
from tokenmill import open_dataset, read_metadata
from tokenmill.gguf import write_gguf
from tokenmill_worker.serve.bodies import MAX_DEPTH, MAX_SIZE, MAX_SIZE_IN_ALL
from tools.llama_source import vocabulary

BOS, EOT, HELLO, WORLD = 128000, 128009, 9906, 1917
MODEL = "ggml-vocab-llama-bpe.gguf"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"content": "Hello world"}, [HELLO, WORLD]),
        ({"prompt": "Hello world"}, [HELLO, WORLD]),
        ({"content": "Hello", "prompt": " world"}, [HELLO]),
        ({"content": "Hello<|eot_id|>", "add_special": True}, [BOS, HELLO, EOT]),
        ({"content": "Hello", "add_special": "yes", "model": "gpt-4", "unknown": 1}, [HELLO]),
        ({"content": ["Hel", "lo", 7, 8, " world"], "add_special": True}, [BOS, 33813, 385, 7, 8, WORLD]),
        ({"content": [7, "Hello"], "add_special": True}, [7, HELLO]),
        ({"content": "", "add_special": True}, [BOS]),
        ({"content": [], "add_special": True}, []),
        ({"add_special": True}, []),
        ({"content": "a\ud800"}, [64, 5809]),
    ],
)
def test_tokenize_follows_llama_servers_rules(local_server: Server, body: dict, expected: list[int]) -> None:
    assert local_server.post("/tokenize", **body) == {"tokens": expected}


def test_a_piece_that_is_not_utf8_is_an_array_of_bytes(local_server: Server) -> None:
    tokens = local_server.post("/tokenize", content="Hello🦙", with_pieces=True)["tokens"]
    assert tokens[0] == {"id": HELLO, "piece": "Hello"}
    assert bytes(byte for token in tokens[1:] for byte in token["piece"]) == "🦙".encode()
    assert local_server.post("/detokenize", tokens=[HELLO, tokens[1]["id"], EOT]) == {
        "content": "Hello\ufffd<|eot_id|>"
    }


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_is_json_however_it_was_labelled_or_saved(
    local_server: Server, content_type: str, encoding: str
) -> None:
    headers = {"Content-Type": content_type} if content_type else {}
    response = local_server.http.post("/tokenize", content='{"content": "Hello"}\r\n'.encode(encoding), headers=headers)
    assert response.json() == {"tokens": [HELLO]}


@settings(max_examples=40)
@given(st.lists(st.text(), max_size=4))
def test_a_batch_has_llama_cpps_ids_and_decodes_to_its_texts(local_server: Server, texts: list[str]) -> None:
    expected = [reference("llama-bpe").ids(text.encode()) for text in texts]
    options = {"documents": texts, "add_special": False}
    assert local_server.post("/api/tokenize", **options) == {"documents": [{"tokens": ids} for ids in expected]}
    assert local_server.post("/api/count", **options) == {"counts": list(map(len, expected))}
    assert local_server.post("/api/decode", documents=expected) == {"texts": texts}


def test_a_batch_keeps_control_tokens_as_text_unless_they_are_trusted(local_server: Server) -> None:
    documents = ["<|eot_id|>", [{"text": "<|eot_id|>"}, "Hello", WORLD]]
    reply = local_server.post("/api/tokenize", documents=documents, pieces=True, find_controls=True)
    assert EOT not in reply["documents"][0]["tokens"]
    assert reply["documents"][1]["pieces"] == ["<|begin_of_text|>", "<|eot_id|>", "Hello", " world"]
    assert reply["controls"] == ["<|eot_id|>"]


def test_offsets_count_characters(local_server: Server) -> None:
    (document,) = local_server.post("/api/tokenize", documents=["é world"], offsets=True)["documents"]
    assert document["offsets"] == [[0, 0], [0, 1], [1, 7]]


def test_a_chat_gets_a_mask(local_server: Server) -> None:
    template = "{% for m in messages %}{{ m.role }}\n{{ m.content }}<|eot_id|>{% endfor %}"
    template += "{% if add_generation_prompt %}assistant\n{% endif %}"
    chat = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
    (document,) = local_server.post("/api/tokenize", documents=[chat], chat_template=template)["documents"]
    assert [token for token, learned in zip(*document.values(), strict=True) if learned] == [HELLO, EOT]
    left_open = [chat | {"continue_final_message": True}]
    (continued,) = local_server.post("/api/tokenize", documents=left_open, chat_template=template)["documents"]
    assert continued["tokens"] == document["tokens"][: document["tokens"].index(HELLO) + 1]


def test_requests_at_once_get_their_own_answers(local_server: Server) -> None:
    with ThreadPoolExecutor(16) as threads:
        replies = threads.map(lambda token: local_server.post("/tokenize", content=[token, "Hello"]), range(100))
    assert list(replies) == [{"tokens": [token, HELLO]} for token in range(100)]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/tokenize", b"", 400, "not JSON"),
        ("/tokenize", b"content=Hello", 400, "line 1 column 1"),
        ("/tokenize", b'{"content": "\xe9"}', 400, "UTF-8"),
        ("/tokenize", b'{"content": 5}', 400, "$.content"),
        ("/tokenize", b'{"content": [128256]}', 400, "ids 0 to 128255"),
        ("/detokenize", b'{"tokens": [-1]}', 400, "out of range"),
        ("/api/count", b'{"documents": "one"}', 400, "$.documents"),
        ("/api/count", b'{"documents": [], "add_bos": false}', 400, "unknown field `add_bos`"),
        ("/api/count", b'{"documents": [], "\\ud800": 1}', 400, "not valid"),
        ("/api/count", b'{"documents": [], "model": "other"}', 404, f"known: {MODEL}"),
        ("/api/tokenize", b'{"documents": [], "out": "x"}', 400, "unknown field `out`"),
        ("/api/datasets", b'{"inputs": ["a"]}', 400, 'Give "out", or "count": true for'),
        ("/api/datasets", b'{"inputs": ["a"], "out": ""}', 400, '"out" must be a path'),
        ("/api/exports", b'{"source": "a", "out": "b", "format": "zip"}', 400, "$.format"),
        ("/api/jobs/123/cancel", b"", 404, "no job 123"),
        ("/completion", b"{}", 404, "/docs"),
        ("/api/status", b"{}", 405, "does not take POST"),
    ],
)
def test_a_bad_request_gets_one_message(local_server: Server, path: str, body: bytes, status: int, words: str) -> None:
    assert words in refusal(local_server.http.post(path, content=body), status)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "messages", "role"]), inner),
    max_leaves=6,
)
FIELDS = st.sampled_from(["content", "tokens", "documents", "model", "add_special", "chat_template"])


@settings(max_examples=300)
@given(st.sampled_from(["/tokenize", "/detokenize", "/api/tokenize", "/api/decode"]), st.dictionaries(FIELDS, VALUES))
def test_no_body_is_a_fault_of_the_server(local_server: Server, path: str, body: dict) -> None:
    assert local_server.http.post(path, content=json.dumps(body)).status_code < 500


def test_a_body_may_be_as_large_as_the_limit_and_no_larger(local_server: Server) -> None:
    body = b'{"content": "Hello"}'.ljust(MAX_SIZE)
    assert local_server.http.post("/tokenize", content=body).json() == {"tokens": [HELLO]}
    for content in (body + b" ", iter([body, b" "])):
        assert "dataset job" in refusal(local_server.http.post("/tokenize", content=content), 413)


def test_open_requests_hold_no_more_than_the_limit_in_all(local_server: Server) -> None:
    head = f"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_SIZE}\r\n\r\n".encode()
    with ExitStack() as stack:
        address, count = ("127.0.0.1", local_server.port), MAX_SIZE_IN_ALL // MAX_SIZE + 1
        connections = [stack.enter_context(socket.create_connection(address)) for _ in range(count)]
        for connection in connections:
            connection.sendall(head + b" " * (MAX_SIZE - 1))
        answered = eventually(lambda: select.select(connections, [], [], 0)[0], "a refusal")
        assert answered[0].recv(12) == b"HTTP/1.1 503"
    body = b'{"content": "Hello"}'.ljust(MAX_SIZE)
    eventually(lambda: local_server.http.post("/tokenize", content=body).is_success, "room again")


def test_a_body_may_nest_as_deep_as_the_limit_and_no_deeper(local_server: Server) -> None:
    def nested(depth: int) -> str:
        return '{"other": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert local_server.http.post("/tokenize", content=nested(MAX_DEPTH)).is_success
    for depth in (MAX_DEPTH + 1, 1_000_000):
        assert "64 levels" in refusal(local_server.http.post("/tokenize", content=nested(depth)), 413)


def test_openais_client_lists_the_model(local_server: Server) -> None:
    http = openai.DefaultHttpxClient(trust_env=False)
    (model,) = openai.OpenAI(base_url=f"{local_server.url}/v1", api_key="dummy", http_client=http).models.list()
    assert (model.id, model.object) == (vocabulary("llama-bpe").name, "model")


def test_metadata_is_whole(local_server: Server) -> None:
    served = local_server.get("/api/metadata")
    assert served["metadata"] == dict(read_metadata(vocabulary("llama-bpe")))
    assert served["tokenizer"]["prefix"] == [BOS]
    write_gguf(local_server.folder / "other.gguf", {"big": 2**64 - 1}, {"big": "uint64"})
    assert local_server.get("/api/metadata", location="other.gguf")["metadata"] == {"big": 2**64 - 1}
    assert "absent.gguf" in refusal(local_server.http.get("/api/metadata?location=absent.gguf"), 422)


def test_a_dataset_is_written_listed_and_exported(local_server: Server) -> None:
    source = local_server.folder / "flawed.jsonl"
    write_lines(source, good=5, bad=3)
    job = local_server.ended(local_server.post("/api/datasets", inputs=["flawed.jsonl"], out="flawed", max_rejects=3))
    assert (job["state"], job["model"], job["documents"], job["rejected"]) == ("done", MODEL, 5, 3)
    assert job in local_server.get("/api/status")["jobs"]
    assert local_server.get(f"/api/jobs/{job['id']}/result")["tokens"] == 15
    assert open_dataset(local_server.folder / "flawed")[4].tolist() == [BOS, HELLO, WORLD]

    page = local_server.get(f"/api/jobs/{job['id']}/rejected", offset=1, limit=1)
    assert page["total"] == 3
    assert [(record["file"], record["line"]) for record in page["records"]] == [(str(source), 2)]
    assert "is done" in refusal(local_server.http.post(f"/api/jobs/{job['id']}/retry"), 409)

    export = local_server.ended(local_server.post("/api/exports", source="flawed", out="pair", format="megatron"))
    assert export["state"] == "done"
    assert list((local_server.folder / "pair").glob("*.idx"))
    kept = local_server.ended(local_server.post("/api/filter", sources=["flawed"], out="kept", where="length = 3"))
    assert local_server.get(f"/api/jobs/{kept['id']}/result")["documents"] == 5


def test_a_failed_job_says_why_and_can_be_retried(local_server: Server) -> None:
    job = local_server.ended(local_server.post("/api/datasets", inputs=["late.jsonl"], out="late"))
    assert "late.jsonl" in refusal(local_server.http.get(f"/api/jobs/{job['id']}/result"), 409)
    write_lines(local_server.folder / "late.jsonl", good=2)
    assert local_server.ended(local_server.post(f"/api/jobs/{job['id']}/retry"))["documents"] == 2
    assert local_server.get(f"/api/jobs/{job['id']}/rejected") == {"total": 0, "records": []}


def test_a_job_whose_folder_was_overwritten_does_not_show_the_new_jobs_data(local_server: Server) -> None:
    jobs = []
    for bad in (1, 2):
        write_lines(local_server.folder / f"{bad}.jsonl", good=1, bad=bad)
        job = local_server.post("/api/datasets", inputs=[f"{bad}.jsonl"], out="twice", max_rejects=2, overwrite=True)
        jobs.append(local_server.ended(job)["id"])
    for path in ("rejected", "dataset", "documents/0", "removed"):
        assert "overwritten" in refusal(local_server.http.get(f"/api/jobs/{jobs[0]}/{path}"), 409)
    assert "has 1," in refusal(local_server.http.get(f"/api/jobs/{jobs[1]}/documents/1"), 404)
    assert len(local_server.get(f"/api/jobs/{jobs[1]}/rejected")["records"]) == 2


def test_a_job_is_told_of_fields_and_not_of_flags(local_server: Server) -> None:
    (local_server.folder / "content.jsonl").write_text('{"text": "a"}\n{"content": "Hello"}\n')
    failed = local_server.ended(local_server.post("/api/datasets", inputs=["content.jsonl"], out="content"))
    assert '"max_rejects"' in failed["error"]
    assert " --" not in failed["error"] + local_server.http.get(f"/api/jobs/{failed['id']}/result").text


def test_an_unfinished_job_lists_the_rejected_records_that_it_has_stored(local_server: Server) -> None:
    for name in ("half-a", "half-b"):
        write_lines(local_server.folder / f"{name}.jsonl", good=30, bad=2)
    job = local_server.post("/api/datasets", inputs=["half-*.jsonl"], out="half", max_rejects=3, shard_size=1000)
    assert local_server.ended(job)["state"] == "failed"
    records = local_server.get(f"/api/jobs/{job['id']}/rejected", offset=1)["records"]
    assert [(record["file"][-7], record["line"]) for record in records] == [("a", 2), ("b", 1), ("b", 2)]


def test_metrics_count_requests_by_route_and_not_by_what_was_asked(local_server: Server) -> None:
    def samples() -> dict[tuple[str, ...], float]:
        families = text_string_to_metric_families(local_server.http.get("/metrics").text)
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    key = ("tokenmill_http_request_seconds_count", "404", "/api/jobs/{id}")
    before = samples().get(key, 0)
    local_server.http.get("/api/jobs/private-name")
    after = samples()
    assert after[key] == before + 1
    assert after["tokenmill_fleet_up",] == 1
    assert "private-name" not in str(after)


def test_the_openapi_document_is_valid_and_its_fields_are_the_real_ones(local_server: Server) -> None:
    document = local_server.get("/openapi.json")
    validate(document)
    fields = document["components"]["schemas"]["DatasetRequest"]["properties"]
    assert fields["max_record_size"]["default"] == 256_000_000
    assert "run" not in fields
    parameters = document["paths"]["/api/jobs/{id}/rejected"]["get"]["parameters"]
    assert {one["name"]: one["in"] for one in parameters} == {"id": "path", "offset": "query", "limit": "query"}
