"""Chromium opens the dataset of every kind of job, and shows the figures of `show` and `query`."""

import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Page, expect

from tests.support import tiny_models
from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.support.datasets import jsonl
from tests.support.fleet import Daemon
from tests.support.serve import Server
from tokenmill import open_dataset, storage
from tokenmill.cli import main
from tokenmill.jobs import LONG_JOBS

MARKUP = "<img src=x onerror=alert(1)>"
SENTENCES = tiny_models.sentences(30, longest=20)
TEXTS = [f"{MARKUP}\nmenu", *(f"{sentence}\nmenu" for sentence in SENTENCES), f"{SENTENCES[3]}\nmenu", ""]


def requests(root: str) -> dict[str, tuple[str, dict[str, Any]]]:
    """The kind and fields of each job, by the name of its folder."""
    files, dataset = [f"{root}/in.jsonl"], [f"{root}/tokenized"]
    return {
        "tokenized": ("dataset", {"inputs": files, "keep": ["id"], "max_rejects": 1, "shard_size": 1200}),
        "chunks": ("dataset", {"inputs": dataset, "max_length": 24, "overlong": "split"}),
        "tests": ("filter", {"sources": dataset, "where": "id IN (5, 6)"}),
        "stripped": ("strip", {"sources": dataset}),
        "unique": ("dedup", {"sources": dataset}),
        "clean": ("decontaminate", {"sources": [f"{root}/unique"], "against": [f"{root}/tests"], "ngram": 4}),
        "mixed": ("mix", {"sources": [f"{root}/clean", f"{root}/tests"], "weights": [3, 1]}),
        "scored-files": ("score-dataset", {"inputs": files, "max_rejects": 1}),
        "scored": ("score-dataset", {"inputs": dataset}),
        "embedded-files": ("embed-dataset", {"pooling": "mean", "inputs": files, "max_rejects": 1}),
        "embedded": ("embed-dataset", {"pooling": "mean", "inputs": dataset, "context": 32, "overlong": "split"}),
    }


def test_no_kind_of_job_that_makes_a_dataset_is_left_out() -> None:
    assert {kind for kind, _ in requests("").values()} == LONG_JOBS.keys() - {"export", "metadata-folder"}


def check_figures(page: Page, folder: str, capfd: pytest.CaptureFixture[str]) -> None:
    capfd.readouterr()
    assert main(["show", folder]) == 0
    summary, lengths = (
        [re.split("  +", line, maxsplit=2) for line in table.splitlines()]
        for table in capfd.readouterr().out.split("\n\n")
    )
    expect(page.locator("h1")).to_have_text(folder)
    rows = page.locator("section", has=page.get_by_role("heading", name="Summary")).locator("dt, dd")
    expect(rows).to_have_text([cell for row in summary for cell in row])
    for name, value in summary:
        if name in ("documents", "tokens", "loss"):
            expect(
                page.locator("#dataset .figures dt + dd").get_by_text(value.split()[0].rstrip(",")).first
            ).to_be_visible()

    dataset = open_dataset(folder)
    charts = page.locator(".charts section")
    expect(charts.first.locator("button")).to_have_text([span + count for span, count, *_ in lengths[1:]])
    expect(page.locator(".charts .scan:visible")).to_have_count(0)
    numeric = {"id", "loss", "scored", "chunk", "chunk_start", "chunk_end"}.intersection(dataset.manifest["kept"])
    assert Counter(charts.locator("code").all_inner_texts()) == Counter(numeric)
    bars = charts.locator(".histogram button").evaluate_all(
        "all => all.map(one => [one.title, one.lastChild.innerText])"
    )
    asked = ", ".join(f"count(*) FILTER ({title.removeprefix('Find ')})" for title, _ in bars)
    counts = [column[0].as_py() for column in dataset.query(f"SELECT {asked} FROM documents").columns]
    assert [count for _, count in bars] == [f"{count:,}" for count in counts]
    assert sum(count for (title, _), count in zip(bars, counts, strict=True) if "_language" in title) == len(dataset)

    expect(page.locator(".excerpt").first).to_have_text(dataset.text(0))
    expect(page.locator("#document .token")).to_have_count(len(dataset[0]))
    expect(page.locator("main img, #dataset [role=alert]")).to_have_count(0)


@pytest.mark.parametrize(
    ("place", "workers"),
    [
        ("disk", "local"),
        pytest.param("s3", "local", marks=pytest.mark.extended),
        pytest.param("disk", "fleet", marks=pytest.mark.extended),
        pytest.param("s3", "fleet", marks=pytest.mark.extended),
    ],
)
def test_each_jobs_dataset_opens_on_a_first_and_a_repeated_run_and_after_a_restart(
    page: Page,
    tmp_path: Path,
    request: pytest.FixtureRequest,
    capfd: pytest.CaptureFixture[str],
    place: str,
    workers: str,
) -> None:
    root = str(tmp_path) if place == "disk" else request.getfixturevalue("bucket")
    storage.write(f"{root}/in.jsonl", jsonl([*TEXTS, {"other": 1}]))
    model, links = tiny_models.decoder(tmp_path / "tiny.gguf"), {}
    with ExitStack() as stack:
        flags = ["--root", root, "--model", model, "--workers", 1]
        if workers == "fleet":
            flags[2:] = ["--redis", url := request.getfixturevalue("redis_server").url]
            stack.enter_context(Daemon(url, {"tiny": model}, root=root))

        with Server(*flags, cwd=tmp_path) as server:
            page.goto(server.link)
            for name, (kind, fields) in [*requests(root).items()] * 2:
                job = server.ended(server.post(LONG_JOBS[kind].endpoint, out=f"{root}/{name}", **fields))
                assert job["state"] == "done", job["error"]
                assert server.get(f"/api/jobs/{job['id']}/dataset") == server.get("/api/dataset", folder=job["out"])
                page.get_by_role("link", name="Overview").click()
                page.evaluate("dispatchEvent(new Event('jobchange'))")
                page.locator(".job", has_text=job["id"]).get_by_role("button", name="Open").click()
                check_figures(page, job["out"], capfd)
                links[job["out"]] = page.url.removeprefix(server.url)

        with Server(*flags, cwd=tmp_path) as server:
            page.goto(server.link)
            page.get_by_role("link", name="Datasets").click()
            expect(page.locator("#dataset td a")).to_have_text(sorted(requests(root)))
            for folder, link in links.items():
                page.goto(server.url + link)
                check_figures(page, folder, capfd)
