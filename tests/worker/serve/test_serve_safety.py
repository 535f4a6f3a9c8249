"""Who may use the server, and what its jobs may reach."""

import shutil
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.cli import tokenmill
from tests.support.serve import TOKEN, Server, refusal, write_lines
from tokenmill_worker.serve.access import OPEN
from tools.llama_source import vocabulary

SMALL = vocabulary("llama-spm")
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def test_it_listens_on_loopback_alone(local_server: Server) -> None:
    connections = psutil.Process(local_server.process.pid).net_connections()
    assert [one.laddr for one in connections if one.status == "LISTEN"] == [("127.0.0.1", local_server.port)]


@pytest.mark.parametrize(
    ("flags", "env", "code", "words"),
    [
        ([], {}, 2, "nothing to serve"),
        (["--model", SMALL, "--host", "0.0.0.0"], {}, 2, "needs a token"),
        (["--model", SMALL], {"TOKENMILL_SERVE_TOKEN": ""}, 2, "16 or more"),
        (["--model", SMALL, "--token-file", "absent"], {}, 1, "absent"),
        (["--model", SMALL, "--root", "absent"], {}, 2, "not a folder"),
        (["--model", "absent.gguf"], {}, 1, "absent.gguf"),
    ],
)
def test_a_wrong_start_gets_one_line(tmp_path: Path, flags: list, env: dict, code: int, words: str) -> None:
    (line,) = tokenmill("serve", "--port", 0, *flags, code=code, cwd=tmp_path, env=env).stderr.splitlines()
    assert words in line


def test_a_port_in_use_is_named(local_server: Server) -> None:
    run = tokenmill("serve", "--model", SMALL, "--port", local_server.port, code=2)
    assert f"port {local_server.port}" in run.stderr


def test_a_made_token_guards_files_and_jobs(local_server: Server) -> None:
    (local_server.folder / ".env").write_text("PASSWORD=hidden\n")
    with httpx.Client(base_url=local_server.url, trust_env=False, timeout=120) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        operations = [(method, path) for path, methods in paths.items() for method in methods]
        unguarded = {path for method, path in operations if stranger.request(method, path).status_code != 401}
        assert unguarded == {
            *("/tokenize", "/detokenize", "/api/tokenize", "/api/count", "/api/decode", "/api/score"),
            *("/v1/embeddings", "/v1/models", "/api/metadata", "/metrics", "/health", "/healthz", "/readyz"),
        }
        body = {"inputs": [".env"], "input_format": "text", "out": "stolen"}
        assert "printed it" in refusal(stranger.post("/api/datasets", json=body, headers=BEARER), 401)
        for query in ("location=.env", "model=a&%6Cocation=.env", "location="):
            refusal(stranger.get(f"/api/metadata?{query}"), 401)
        assert stranger.head("/api/status").status_code == 401 and stranger.head("/metrics").is_success
        refusal(stranger.get("/props"), 404)
        refusal(stranger.get("/tokenize"), 405)
        # OpenAI's clients must send some key.
        assert stranger.post("/tokenize", json={"content": "Hello"}, headers=BEARER).json() == {"tokens": [9906]}
        assert local_server.token not in "".join(stranger.get(path).text for path in ("/", "/metrics", "/openapi.json"))
    assert not (local_server.folder / "stolen").exists()


def test_no_open_endpoint_has_a_field_that_names_a_file(local_server: Server) -> None:
    """Add a field here only if it cannot make the server read or write a file."""
    harmless = {
        *("content", "prompt", "documents", "input", "tokens", "model", "overrides", "chat_template", "template_vars"),
        *("add_special", "parse_special", "with_pieces", "pieces", "offsets", "find_controls", "engine"),
        *("context", "prefix", "pooling", "encoding_format", "dimensions", "check_ids"),
    }
    api = local_server.get("/openapi.json")
    for method, path in OPEN:
        operation = api["paths"][path][method.lower()]
        assert "parameters" not in operation
        if body := operation.get("requestBody"):
            name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            assert set(api["components"]["schemas"][name]["properties"]) <= harmless, path


def test_an_open_endpoint_takes_no_path_for_a_model_a_template_or_an_output(local_server: Server) -> None:
    secret, other = local_server.folder / "secret.jinja", local_server.folder / "other.gguf"
    secret.write_text("hidden")
    shutil.copy(SMALL, other)
    chat = {"documents": [{"messages": [{"role": "user", "content": "Hi"}]}], "pieces": True}
    for template in (str(secret), secret.name, f"{{% include '{secret}' %}}", f"{{% extends '{secret.name}' %}}"):
        response = local_server.http.post("/api/tokenize", json=chat | {"chat_template": template})
        assert response.status_code < 500 and "hidden" not in response.text
    for path in ("/api/tokenize", "/api/count", "/api/decode", "/api/score"):
        refusal(local_server.http.post(path, json={"documents": [], "model": str(other)}), 404)
        refusal(local_server.http.post(path, json={"documents": [], "out": "written"}), 400)
    refusal(local_server.http.get("/api/metadata", params={"model": other.name}), 404)
    assert local_server.post("/tokenize", content="Hello", model=str(other), out="written") == {"tokens": [9906]}
    assert not (local_server.folder / "written").exists()


def test_a_given_token_guards_every_endpoint_but_the_health_checks(tmp_path: Path) -> None:
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    with Server("--model", SMALL, "--token-file", "token", cwd=tmp_path) as server:
        paths = server.get("/openapi.json")["paths"]
        operations = [(method, path) for path, methods in paths.items() for method in methods]
        unguarded = {path for method, path in operations if server.http.request(method, path).status_code != 401}
        assert unguarded == {"/health", "/healthz", "/readyz"}
        for wrong in (f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer", "Bearer é"):
            refusal(server.http.get("/api/status", headers={"Authorization": wrong.encode()}), 401)
        for right in (BEARER, {"X-Api-Key": TOKEN}, BEARER | {"Host": "mill.example"}):
            assert server.http.get("/api/status", headers=right).is_success
        refusal(server.http.get("/api/status", headers=BEARER | {"Origin": "http://other.example"}), 403)
        assert "#token" not in server.log()
        assert TOKEN not in server.log() + server.http.get("/metrics", headers=BEARER).text


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Host": "localhost:80"}, True),
        ({"Host": "[::1]:80", "Origin": "http://[::1]:80"}, True),
        ({"Sec-Fetch-Site": "none"}, True),
        ({"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}, False),
        ({"Host": "localhost.example"}, False),
        ({"Host": "127.0.0.1.example"}, False),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "http://127.0.0.1:1"}, False),
        ({"Origin": "null"}, False),
    ],
)
def test_only_its_own_origin_is_served(local_server: Server, headers: dict[str, str], allowed: bool) -> None:
    response = local_server.http.post("/tokenize", content="{}", headers=headers)
    assert response.status_code == (200 if allowed else 403)
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert "Access-Control-Allow-Origin" not in response.headers


def test_a_request_cannot_name_a_place_outside_the_root(local_server: Server, tmp_path: Path, web) -> None:
    write_lines(local_server.folder / "inside.jsonl", good=1)
    (local_server.folder / "link").symlink_to(tmp_path)
    for place in (str(tmp_path / "x"), "../x", "link/x", f"file://{tmp_path}/x", f"{web.url}/x?signature=hidden"):
        bodies = [
            ("datasets", {"inputs": [place], "out": "out"}),
            ("datasets", {"inputs": ["inside.jsonl"], "out": place}),
            ("datasets", {"inputs": [], "files_from": place, "out": "out"}),
            ("dedup", {"sources": ["out"], "against": [place], "out": "unique"}),
            ("exports", {"source": ["out", place], "out": "out", "format": "raw"}),
            ("exports", {"source": place, "out": "out", "format": "raw"}),
            ("exports", {"source": "out", "out": place, "format": "raw"}),
        ]
        responses = [local_server.http.post(f"/api/{path}", json=body) for path, body in bodies]
        for response in (*responses, local_server.http.get("/api/metadata", params={"location": place})):
            assert "--root" in refusal(response, 403)
            assert "hidden" not in response.text
    refusal(local_server.http.post("/api/count", json={"documents": [], "model": str(SMALL)}), 404)
    assert not web.requests
    assert not list(tmp_path.glob("x*"))


def test_workers_hold_the_root_where_the_request_does_not_show_the_place(
    local_server: Server, tmp_path: Path, web
) -> None:
    write_lines(tmp_path / "private.jsonl", good=1)
    (local_server.folder / "linked").mkdir()
    (local_server.folder / "linked/data.jsonl").symlink_to(tmp_path / "private.jsonl")
    (local_server.folder / "paths.txt").write_text(f"{tmp_path}/private.jsonl\n")
    (local_server.folder / "urls.txt").write_text(f"{web.url}/private.jsonl\n")
    for body in ({"inputs": ["linked"]}, {"files_from": "paths.txt"}, {"files_from": "urls.txt"}):
        job = local_server.ended(local_server.post("/api/datasets", **{"inputs": [], "count": True} | body))
        assert "lies outside" in job["error"]
    assert not web.requests


def test_a_signed_model_url_is_never_shown(tmp_path: Path, web) -> None:
    shutil.copy(SMALL, web.folder / "small.gguf")
    write_lines(tmp_path / "in.jsonl", good=1)
    with Server("--model", f"{web.url}/small.gguf?signature=hidden", cwd=tmp_path) as server:
        job = server.ended(server.post("/api/datasets", inputs=["in.jsonl"], out="out"))
        assert (job["state"], job["model"]) == ("done", "small.gguf")
        paths = ("/api/status", "/metrics", "/api/metadata", f"/api/jobs/{job['id']}/result")
        assert "signature=hidden" not in server.log() + "".join(server.http.get(path).text for path in paths)
