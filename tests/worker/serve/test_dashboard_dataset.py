"""A finished job's dataset, in Chromium."""

import json
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect

from tests.support.browser import page as page
from tests.support.serve import Server

MARKUP = "<img src=x onerror=alert(1)>"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)


def write(path: Path, rows: list[dict[str, Any]]) -> list[str]:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [path.name]


def open_job(page: Page, server: Server, job: dict[str, Any]) -> None:
    assert server.ended(job)["state"] == "done"
    page.goto(server.link)
    page.locator(".job", has_text=job["id"]).get_by_role("button", name="Open").click()


def test_a_step_shows_its_history_lengths_documents_and_what_it_removed(page: Page, local_server: Server) -> None:
    texts = [f"Hello{MARKUP}", " a" * 2500, *[f"gone {number}" for number in range(12)]]
    rows = [{"text": text, "id": 2**63 - 1 - number} for number, text in enumerate(texts)]
    inputs = write(local_server.folder / "viewed.jsonl", rows)
    local_server.ended(local_server.post("/api/datasets", inputs=inputs, out="viewed", keep=["id"]))
    open_job(page, local_server, local_server.post("/api/filter", sources=["viewed"], out="long", where="length > 4"))

    expect(page.locator(".steps strong")).to_have_text(["tokenize", "filter"])
    expect(page.locator(".steps li").last).to_contain_text("Removed 12 documents, 48 tokens")
    expect(page.locator(".histogram")).to_contain_text("2,048–4,0951")
    tokens = page.locator("#dataset .tokens")
    expect(tokens).to_have_text(f"<|begin_of_text|>Hello{MARKUP}")
    expect(page.locator("dl.facts")).to_contain_text(f"id{2**63 - 1}")

    page.locator("form").get_by_role("button", name="Next").click()
    expect(page.locator("dl.facts")).to_contain_text("viewed.jsonl, line 2length2,501 tokens")
    page.locator("div.pager").get_by_role("button", name="Next").click()
    expect(tokens.locator(".token")).to_have_count(501)

    expect(page.locator(".removed pre").first).to_contain_text("gone 0")
    page.get_by_label("List all 12").check()
    expect(page.locator("#dataset tbody tr")).to_have_count(10)
    page.get_by_role("button", name="Next").last.click()
    expect(page.locator("#dataset tbody tr")).to_contain_text(["line 13", "line 14"])
    expect(page.locator("main img")).to_have_count(0)


def test_a_removed_copy_stands_beside_its_match(page: Page, local_server: Server) -> None:
    words = " ".join(f"word{number}" for number in range(100))
    inputs = write(local_server.folder / "copies.jsonl", [{"text": f"{words} first"}, {"text": f"{words} second"}])
    local_server.ended(local_server.post("/api/datasets", inputs=inputs, out="copies"))
    open_job(page, local_server, local_server.post("/api/dedup", sources=["copies"], out="single"))
    expect(page.locator(".removed pre")).to_contain_text(["word99 second", "word99 first"])
    expect(page.locator(".removed .mono")).to_contain_text(["line 2", "line 1"])
    expect(page.locator(".removed strong")).to_contain_text("similarity 0.9")
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.locator("html, .card").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_a_chat_shows_which_tokens_are_learnt(page: Page, local_server: Server) -> None:
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello world"}]
    inputs = write(local_server.folder / "talk.jsonl", [{"messages": messages}])
    job = local_server.post("/api/datasets", inputs=inputs, out="talk", chat=True, chat_template=TEMPLATE)
    open_job(page, local_server, job)
    expect(page.locator(".token.learnt")).to_have_text(["Hello", " world", "<|eot_id|>"])
    expect(page.locator(".token.unlearnt", has_text="Hi")).to_have_count(1)
    expect(page.locator("#dataset .figures")).to_contain_text("3 to learn")
