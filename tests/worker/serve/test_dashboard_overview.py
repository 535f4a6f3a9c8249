"""The overview in Chromium: its buttons on real jobs, and its figures and layout on statuses that a test writes."""

import shutil
import time
from pathlib import Path
from typing import Any

import msgspec
import pytest
from playwright.sync_api import Page, expect

from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.support.cli import tokenmill
from tests.support.redis import RedisServer
from tests.support.serve import Server, frozen, write_lines
from tokenmill.status import JobStatus, QueueInfo, WorkerInfo
from tools.llama_source import vocabulary

LONG_NAME = "Meta-Llama-3.1-70B-Instruct-abliterated-imatrix-Q4_K_M.gguf"


def show(page: Page, server: Server, **status: Any) -> None:
    """The lists in `status` may be changed later, and the page follows."""
    real = server.get("/api/status")
    page.route(
        "**/api/status", lambda route: route.fulfill(body=msgspec.json.encode(real | {"time": time.time()} | status))
    )
    page.goto(server.link)


def test_a_double_click_cancels_one_job(page: Page, redis_server: RedisServer, tmp_path: Path) -> None:
    tokenmill("declare", "later", "--redis", redis_server.url)
    with Server("--redis", redis_server.url, cwd=tmp_path) as server:
        for out in "abc":
            server.post("/api/datasets", inputs=["in.jsonl"], out=out)
        posts: list[str] = []
        page.on("request", lambda request: request.method == "POST" and posts.append(request.url.rpartition("/")[2]))
        page.goto(server.link)
        first = page.locator("#active-jobs .job").first.get_by_role("button", name="Cancel")
        first.dblclick(delay=100)
        expect(page.locator("#ended-jobs .job")).to_have_count(1)
        # A slow second click, which meets the row that has just moved up.
        page.evaluate("""() => new MutationObserver(() => document.querySelector(".job button:not([hidden])").click())
            .observe(document.getElementById("ended-jobs"), {childList: true})""")
        first.click()
        expect(page.locator("#ended-jobs .job")).to_have_count(2)
        expect(first).to_be_enabled()
        assert posts == ["cancel", "cancel"]


def test_a_retry_that_overwrites_asks_first(page: Page, local_server: Server) -> None:
    job = JobStatus(id="1", kind="dataset", model=None, state="failed", out="/data/out", overwrite=True)
    retries = []
    page.route("**/retry", lambda route: (retries.append(route.request), route.fulfill(json={})))
    show(page, local_server, jobs=[job])
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("dialog")).to_contain_text("replace what is now in /data/out")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Retry").click()
    assert not retries
    with page.expect_response("**/api/jobs/1/retry"):
        page.get_by_role("button", name="Overwrite").click()


def test_only_a_job_that_moves_has_a_speed_and_a_time_left(page: Page, local_server: Server) -> None:
    job = JobStatus(id="1", kind="export", model=None, state="running", phase="shuffle", started=time.time() - 9)
    job = msgspec.structs.replace(job, size_done=10**9, size_total=10**10, documents=1_234_567, tokens=9_876_543_210)
    jobs = [job]
    show(page, local_server, jobs=jobs)
    row = page.locator(".job")
    expect(row).to_contain_text("10% · shuffle–speed1,234,567documents9,876,543,210tokens")
    jobs[0] = job = msgspec.structs.replace(job, size_done=2 * 10**9)
    expect(row).to_contain_text(" left")
    expect(page.locator("#total-speed")).to_contain_text("B/s")
    jobs[0] = msgspec.structs.replace(job, waiting="waiting for a daemon")
    expect(row).to_contain_text("20% · shuffle–speed")
    expect(page.locator("#total-speed")).to_have_text("Idle")


def test_a_frozen_server_is_not_shown_as_healthy(page: Page, local_server: Server) -> None:
    page.goto(local_server.link)
    expect(page.locator("#connection")).to_contain_text("Local workers")
    with frozen(local_server.process):
        expect(page.locator("#outage")).to_contain_text("has not answered for 5 s")
        expect(page.locator("#connection")).to_have_text("Disconnected")
    expect(page.locator("#outage")).to_be_hidden()


def test_a_frozen_redis_is_named_and_datasets_still_open(page: Page, redis_server: RedisServer, tmp_path: Path) -> None:
    shutil.copytree(Path(__file__).parents[2] / "data/format-1/text", tmp_path / "text")
    with Server("--redis", redis_server.url, cwd=tmp_path) as server:
        page.goto(server.link)
        expect(page.locator("#connection")).to_contain_text("Fleet")
        with frozen(redis_server.process):
            expect(page.locator("#outage")).to_contain_text("Redis has not answered for 3 s")
            expect(page.locator("#connection")).to_have_text("No Redis")
            page.get_by_role("link", name="Datasets").click()
            page.get_by_role("link", name="text").click()
            expect(page.locator("#document .token").first).to_be_visible()
        expect(page.locator("#outage")).to_be_hidden()


def test_a_job_whose_input_was_mended_starts_anew(page: Page, tmp_path: Path) -> None:
    # With one worker, the first shard is surely stored before the second fails.
    with Server("--model", vocabulary("llama-spm"), "--workers", 1, cwd=tmp_path) as server:
        inputs = [tmp_path / f"mended-{number}.jsonl" for number in range(2)]
        write_lines(inputs[0], good=50)
        write_lines(inputs[1], good=50, bad=1)
        job = server.post("/api/datasets", inputs=list(map(str, inputs)), out="mended", shard_size=1200)
        assert server.ended(job)["state"] == "failed"
        write_lines(inputs[1], good=51)
        page.goto(server.link)
        row = page.locator(".job", has_text=job["id"])
        row.get_by_role("button", name="Retry").click()
        expect(row).to_contain_text("has changed since it was planned")
        row.get_by_role("button", name="Start anew").click()
        page.get_by_role("button", name="Overwrite").click()
        done = page.locator(".job[data-state=done]", has=page.get_by_text("mended", exact=True))
        done.get_by_role("button", name="Open").click()
        expect(page.locator("#dataset .figures")).to_contain_text("Documents101")


@pytest.mark.parametrize("width", [1280, 375])
def test_workers_come_before_ended_jobs_and_nothing_is_cut_off(page: Page, local_server: Server, width: int) -> None:
    counts = {"documents": 12_345_678_901, "tokens": 15_123_456_789_012, "rejected": 1_234_567, "finished": 2.0}
    jobs = [
        JobStatus(id=f"{n:016}", kind="dataset", model=LONG_NAME, state=state, out=f"/data/{LONG_NAME}", **counts)
        for n, state in enumerate(["running", "cancelled", *["done"] * 40])
    ]
    worker = WorkerInfo(
        id="1",
        host="tokenmill-worker-7d9f8b6c5d-x2x9z.cluster.example",
        pid=123456,
        version="0.1.0",
        model=LONG_NAME,
        engine="llama.cpp",
        gpu="0 (NVIDIA H100 80GB HBM3)",
        cores=tuple(range(0, 64, 2)),
        note="Standing by: the live workers serve another tokenizer under this name.",
    )
    page.set_viewport_size({"width": width, "height": 800})
    queue = QueueInfo(model=LONG_NAME, small=10**6, tasks=10**6, weights=7)
    show(page, local_server, jobs=jobs, workers=[worker], queues=[queue])
    expect(page.locator("#total-backlog")).to_have_text("2,000,007")
    expect(page.locator("#workers")).to_contain_text("Standing by")
    tops = [page.locator(part).bounding_box()["y"] for part in ("#active-jobs", "#workers", "#ended-jobs")]
    assert tops == sorted(tops)
    overflowing = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.id || one.className)"
    assert page.locator("html, .card, .scroll, .job > div").evaluate_all(overflowing) == []
