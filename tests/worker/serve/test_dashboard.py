"""The dashboard and the API page, in Chromium."""

import json
import re
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.support.browser import visit
from tests.support.cli import tokenmill
from tests.support.fleet import Daemon
from tests.support.http import Reply, WebServer
from tests.support.redis import RedisServer
from tests.support.serve import TOKEN, Server, frozen, write_lines
from tokenmill import read_metadata
from tokenmill.gguf import write_gguf
from tokenmill.jobs import LONG_JOBS
from tokenmill_worker.serve import weights
from tools.llama_source import vocabulary

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_job_is_followed_from_an_empty_fleet_to_its_rejected_records(
    page: Page, redis_server: RedisServer, tmp_path: Path
) -> None:
    write_lines(tmp_path / f"{MARKUP}.jsonl", good=1500, bad=120)
    with Server("--redis", redis_server.url, cwd=tmp_path) as server:
        page.goto(server.link)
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
        expect(job).to_contain_text(re.compile(r"100% · 1 of 1 task.*\d k?M?B/sspeed1,500documents4,500tokens"))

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
    visit(page, local_server, "#playground")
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
    visit(page, local_server, "#metadata")
    entry = page.locator(".entry", has_text="tokenizer.ggml.tokens")
    entry.get_by_text("128,256 items").click()
    entry.get_by_role("button", name="Next").click()
    expect(entry).to_contain_text("49–96 of 128,256")
    assert page.locator("*").count() < 3000
    for query, first in (
        (" world", '1917Ġworld" world"'),
        ("128255", "128255<|reserved"),
        ("日本", '102433æĹ¥æľ¬"日本"'),
    ):
        page.fill("#search", query)
        expect(entry.locator("li").first).to_contain_text(first)
    page.fill("#search", "160")
    expect(entry.locator("li").first).to_have_text("160ä\\xe4")
    for query, found in (("CONTEXT_LEN", "context_len"), ("llama-bpe", "llama-bpe"), ("bos token", "bos_token_id")):
        page.fill("#search", query)
        expect(entry).to_have_count(0)
        expect(page.locator(".entry").first).to_contain_text(found)
    page.fill("#search", "no such thing")
    expect(page.locator("#keys")).to_contain_text("Nothing matches")


def test_with_a_token_the_page_asks_once_and_shows_odd_values_exactly(page: Page, tmp_path: Path) -> None:
    metadata = read_metadata(vocabulary("llama-spm"))
    values = {**metadata, "odd.number": 2**64 - 1, "odd.bytes": b"\xff", f"odd.{MARKUP}": MARKUP}
    types = metadata.types | {"odd.number": "uint64", "odd.bytes": "string", f"odd.{MARKUP}": "string"}
    write_gguf(tmp_path / "odd.gguf", values, types)
    with Server("--model", "odd.gguf", cwd=tmp_path, env={"TOKENMILL_SERVE_TOKEN": TOKEN}) as server:
        visit(page, server, "#metadata")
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


def test_the_printed_link_signs_in_and_leaves_no_token_in_the_address(page: Page, local_server: Server) -> None:
    page.goto(f"{local_server.url}/docs")
    form = operation(page, "/api/count")
    form.get_by_role("button", name="Send").click()
    expect(form.locator("output")).to_contain_text("200")
    page.goto(local_server.url)
    expect(page.locator("dialog")).to_contain_text("The server printed it")
    page.goto(local_server.link)
    expect(page.locator("#connection")).to_contain_text("Local workers")
    expect(page.locator("dialog")).to_have_count(0)
    assert local_server.token not in page.content() + page.url


def operation(page: Page, path: str) -> Locator:
    found = page.locator(".operation", has=page.locator("summary").get_by_text(path, exact=True)).first
    found.locator("summary").click()
    return found


def test_the_api_page_lists_every_endpoint_and_its_examples_work_on_a_fleet_of_several_models(
    page: Page, redis_server: RedisServer, tmp_path: Path
) -> None:
    write_lines(tmp_path / "in.jsonl", good=1)
    tokenmill("declare", "absent", "--redis", redis_server.url)
    with (
        Daemon(redis_server.url, {"llama2": vocabulary("llama-spm")}, root=tmp_path),
        Server("--redis", redis_server.url, cwd=tmp_path) as server,
    ):
        visit(page, server, "docs")
        paths = server.get("/openapi.json")["paths"]
        listed = sorted(path for path, methods in paths.items() for _ in methods)
        expect(page.locator("summary code")).to_have_count(len(listed))
        assert sorted(page.locator("summary code").all_inner_texts()) == listed
        need_weights = [endpoint.path for endpoint in weights.ENDPOINTS]
        for path in (path for path in paths if not re.search("{id}|/dataset\\b", path) and path not in need_weights):
            form = operation(page, path)
            form.get_by_role("button", name="Send").click()
            is_job = any(path == job.endpoint for job in LONG_JOBS.values())
            expect(form.locator("output")).to_contain_text(re.compile("^Replace <" if is_job else "^200"))
            if path == "/api/datasets":
                for answer in ("in.jsonl", "out"):
                    page.keyboard.insert_text(answer)
                    form.get_by_role("button", name="Send").click()
                expect(form.locator("output")).to_contain_text("202")
        (job,) = server.get("/api/status")["jobs"]
        assert server.ended(job)["state"] == "done"


def test_the_api_page_shows_no_old_reply_while_it_waits(page: Page, local_server: Server) -> None:
    visit(page, local_server, "docs")
    form = operation(page, "/api/jobs/{id}")
    form.get_by_label("id", exact=True).fill("12")
    form.get_by_role("button", name="Send").click()
    expect(form.locator("output")).to_contain_text("no job 12")
    with frozen(local_server.process):
        form.get_by_label("id", exact=True).fill("13")
        form.get_by_role("button", name="Send").click()
        expect(form.locator("output")).to_have_text("Waiting for the reply…")
    expect(form.locator("output")).to_contain_text("no job 13")


def test_the_playground_leaves_a_model_without_a_worker_keeps_its_choice_and_outlasts_redis(
    page: Page, redis_server: RedisServer, tmp_path: Path
) -> None:
    tokenmill("declare", "absent", "--redis", redis_server.url)
    models = {"bert": vocabulary("bert-bge"), "llama2": vocabulary("llama-spm")}
    picker, ids = page.locator("#playground select"), page.locator("#ids")
    with Daemon(redis_server.url, models, root=tmp_path), Server("--redis", redis_server.url, cwd=tmp_path) as server:
        visit(page, server, "#playground")
        page.fill("#text", "Hello")
        expect(ids).to_have_text("101 7592 102")
        picker.select_option("absent")
        expect(page.locator("#tokens")).to_contain_text("Waiting for a worker that serves absent")
        picker.select_option("llama2")
        expect(ids).to_have_text("1 15043", timeout=30_000)

        page.reload()
        expect(picker).to_have_value("llama2")
        expect(ids).not_to_be_empty()
        redis_server.kill()
        page.fill("#text", "world")
        expect(page.locator("#tokens")).to_contain_text("cannot be reached")
        redis_server.start()
        expect(ids).to_have_text("1 3186")


def test_metadata_follows_a_name_to_its_new_tokenizer(page: Page, redis_server: RedisServer, tmp_path: Path) -> None:
    metadata = read_metadata(vocabulary("bert-bge"))
    template = {"tokenizer.chat_template": "{{ messages }}"}
    write_gguf(tmp_path / "new.gguf", {**metadata, **template}, metadata.types | dict.fromkeys(template, "string"))
    with Server("--redis", redis_server.url, cwd=tmp_path) as server:
        visit(page, server, "#metadata")
        page.fill("#search", "7592")
        for model in (vocabulary("llama-spm"), tmp_path / "new.gguf"):
            token = read_metadata(model)["tokenizer.ggml.tokens"][7592]
            with Daemon(redis_server.url, {"model": model}, root=tmp_path) as daemon:
                expect(page.locator(".entry li").first).to_have_text(f"7592{token}")
                daemon.process.terminate()
                daemon.process.wait()
        page.fill("#search", "chat template")
        expect(page.locator(".entry").first).to_contain_text("tokenizer.chat_template")


def test_a_page_from_another_origin_cannot_drive_or_frame_it(page: Page, local_server: Server, web: WebServer) -> None:
    web.replies.append(
        Reply(200, {"Content-Type": "text/html"}, f'<iframe src="{local_server.url}"></iframe>'.encode())
    )
    page.goto(web.url)
    assert page.frames[1].locator("nav").count() == 0
    body = json.dumps({"inputs": ["in.jsonl"], "out": "driven"})
    send = (
        "([url, body, Authorization]) => fetch(url, {method: 'POST', headers: {Authorization}, body}).catch(() => {})"
    )
    jobs = len(local_server.get("/api/status")["jobs"])
    request = [f"{local_server.url}/api/datasets", body, f"Bearer {local_server.token}"]
    page.evaluate(send, request)
    assert len(local_server.get("/api/status")["jobs"]) == jobs
    assert page.goto(f"http://rebound.test:{local_server.port}/api/status").status == 403
    # The same call works from the server's own page.
    page.goto(local_server.link)
    page.evaluate(send, request)
    assert len(local_server.get("/api/status")["jobs"]) == jobs + 1
