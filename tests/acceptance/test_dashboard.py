"""The dashboard and the API page, in Chromium."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from tests.support.browser import chromium
from tests.support.cli import tokenmill
from tests.support.fleet import Daemon
from tests.support.http import Reply, WebServer
from tests.support.redis import RedisServer
from tests.support.serve import TOKEN, Server, write_lines
from tokenmill import read_metadata
from tokenmill.gguf import write_gguf
from tools.llama_source import vocabulary

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


@pytest.fixture
def page() -> Iterator[Page]:
    """A browser for each test, since Playwright's event loop must not outlive it. No script may throw."""
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        faults: list[object] = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: re.match(r"http://(127.0.0.1|rebound.test):", request.url) or faults.append(request),
        )
        yield page
        assert not faults


def test_a_job_is_followed_from_an_empty_fleet_to_its_rejected_records(
    page: Page, redis_server: RedisServer, tmp_path: Path
) -> None:
    write_lines(tmp_path / f"{MARKUP}.jsonl", good=1500, bad=120)
    with Server("--redis", redis_server.url, cwd=tmp_path) as server:
        page.goto(server.url)
        expect(page.locator("#no-jobs")).to_be_visible()
        expect(page.locator("#workers")).to_contain_text("No worker is running")

        tokenmill("declare", "llama2", "--redis", redis_server.url)
        server.post("/api/datasets", inputs=["*.jsonl"], out=MARKUP, max_rejects=200)
        job = page.locator(".job")
        expect(job).to_contain_text('waiting for a worker that serves "llama2"')
        expect(page.locator("#queues tbody tr").first.locator("td")).to_have_text(["llama2", "2", "0", "0"])
        job.get_by_role("button", name="Cancel").click()
        expect(job.locator(".badge")).to_have_text("cancelled")
        job.get_by_role("button", name="Retry").click()

        with Daemon(redis_server.url, {"llama2": vocabulary("llama-spm")}, root=tmp_path):
            expect(job.locator(".badge")).to_have_text("done")
            expect(page.locator("#workers tbody tr").first).to_contain_text("llama2native")
        expect(job.locator("strong")).to_have_text(MARKUP)
        expect(job).to_contain_text(re.compile(r"100% · 1 of 1 shard.*\d k?M?B/sspeed1.5Kdocuments4.5Ktokens"))

        job.get_by_role("button", name="120 rejected").click()
        page.get_by_role("button", name="Next").click()
        expect(page.locator("dialog tbody tr")).to_have_count(20)
        expect(page.locator("dialog tbody tr").first).to_contain_text(f"{MARKUP}.jsonl101")
        expect(page.locator("dialog tbody tr").first).to_contain_text("<b>other</b>")
        expect(page.locator("main img, dialog img, dialog b")).to_have_count(0)

        redis_server.kill()
        expect(page.locator("#outage")).to_contain_text("cannot be reached")
        redis_server.start()
        expect(page.locator("#outage")).to_be_hidden()
    expect(page.locator("#outage")).to_contain_text("The server does not answer")


def test_the_playground_colours_tokens_and_keeps_markup_as_text(page: Page, local_server: Server) -> None:
    page.goto(f"{local_server.url}/#playground")
    tokens = page.locator(".token")
    page.fill("#text", "Hello world🦙")
    expect(tokens).to_have_text(["<|begin_of_text|>", "Hello", " world", "·", "·", "🦙"])
    expect(page.locator("#ids")).to_contain_text("128000 9906 1917")
    assert len(set(tokens.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)"))) == 6

    page.uncheck("#add-special")
    page.fill("#text", f"{MARKUP}<|eot_id|>\u202e")
    expect(page.locator("#tokens")).to_have_text(f"{MARKUP}<|eot_id|>·\\u{{202e}}")
    expect(page.locator("#token-note")).to_contain_text("<|eot_id|> stayed text")
    page.check("#parse-special")
    expect(page.locator("#ids")).to_contain_text("128009")

    page.fill("#text", " a" * 25_000)
    expect(page.locator("#token-count")).to_contain_text("25,000 tokens")
    expect(tokens).to_have_count(10_000)


def test_metadata_is_searched_by_key_value_token_and_id(page: Page, local_server: Server) -> None:
    page.goto(f"{local_server.url}/#metadata")
    entry = page.locator(".entry", has_text="tokenizer.ggml.tokens")
    entry.get_by_text("128,256 items").click()
    entry.get_by_role("button", name="Next").click()
    expect(entry).to_contain_text("49–96 of 128,256")
    assert page.locator("*").count() < 3000
    for query, first in ((" world", "1917Ġworld"), ("128255", "128255<|reserved"), ("日本", "102433æĹ¥æľ¬")):
        page.fill("#search", query)
        expect(entry.locator("li").first).to_contain_text(first)
    for query in ("CONTEXT_LEN", "llama-bpe"):
        page.fill("#search", query)
        expect(entry).to_have_count(0)
        expect(page.locator(".entry").first).to_contain_text(query.lower(), ignore_case=True)
    page.fill("#search", "no such thing")
    expect(page.locator("#keys")).to_contain_text("Nothing matches")


def test_with_a_token_the_page_asks_once_and_shows_odd_values_exactly(page: Page, tmp_path: Path) -> None:
    metadata = read_metadata(vocabulary("llama-spm"))
    values = {**metadata, "odd.number": 2**64 - 1, "odd.bytes": b"\xff", f"odd.{MARKUP}": MARKUP}
    types = metadata.types | {"odd.number": "uint64", "odd.bytes": "string", f"odd.{MARKUP}": "string"}
    write_gguf(tmp_path / "odd.gguf", values, types)
    with Server("--model", "odd.gguf", cwd=tmp_path, env={"TOKENMILL_SERVE_TOKEN": TOKEN}) as server:
        page.goto(f"{server.url}/#metadata")
        page.get_by_label("Token", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("dialog")).to_contain_text("That token is wrong")
        page.get_by_label("Token", exact=True).fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#connection")).to_contain_text("Local workers")
        page.reload()
        page.fill("#search", "odd.")
        expect(page.locator(".entry .value")).to_have_text([str(2**64 - 1), "\\xff", MARKUP])
        assert TOKEN not in page.content() + page.url
        assert not page.context.cookies()


def test_the_api_page_lists_every_endpoint_and_sends_its_examples(page: Page, local_server: Server) -> None:
    page.goto(f"{local_server.url}/docs")
    expect(page.locator("summary code")).to_have_text(list(local_server.get("/openapi.json")["paths"]))
    for path, answer in (("/detokenize", json.dumps("Hello world")), ("/api/jobs/{id}/rejected", "no job 12")):
        operation = page.locator(".operation", has=page.locator("summary").get_by_text(path, exact=True))
        operation.locator("summary").click()
        if "{id}" in path:
            operation.get_by_label("id", exact=True).fill("12")
        operation.get_by_role("button", name="Send").click()
        expect(operation.locator("output")).to_contain_text(answer)


def test_a_page_from_another_origin_cannot_drive_or_frame_it(page: Page, local_server: Server, web: WebServer) -> None:
    web.replies.append(
        Reply(200, {"Content-Type": "text/html"}, f'<iframe src="{local_server.url}"></iframe>'.encode())
    )
    page.goto(web.url)
    assert page.frames[1].locator("nav").count() == 0
    body = json.dumps({"inputs": ["in.jsonl"], "out": "driven"})
    send = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => {})"
    jobs = len(local_server.get("/api/status")["jobs"])
    page.evaluate(send, [f"{local_server.url}/api/datasets", body])
    assert len(local_server.get("/api/status")["jobs"]) == jobs
    assert page.goto(f"http://rebound.test:{local_server.port}/api/status").status == 403
    # The same call works from the server's own page.
    page.goto(local_server.url)
    page.evaluate(send, [f"{local_server.url}/api/datasets", body])
    assert len(local_server.get("/api/status")["jobs"]) == jobs + 1
