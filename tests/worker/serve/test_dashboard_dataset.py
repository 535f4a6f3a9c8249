"""The dataset view, in Chromium. One server and one set of datasets serve all the tests."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from playwright.sync_api import Locator, Page, Route, expect

from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.support.browser import visit, visit_dataset
from tests.support.datasets import chat_row, derive, jsonl, saved, tokenize
from tests.support.serve import Server
from tokenmill.jobs import DedupSpec, FilterSpec

MARKUP = "<img src=x onerror=alert(1)>"
# It has all that means something in an address.
HOSTILE = f"{MARKUP} #?&=%20+'\u202e"
HOSTILE_SHOWN = HOSTILE.replace("\u202e", "\\u{202e}")
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)
POST = " ".join(f"word{number}" for number in range(100))
TEXTS = [
    f"Hello{MARKUP}",
    " a" * 2500,
    f"{POST} first",
    f"{POST} second",
    *[f"gone {number}" for number in range(12)],
    *[f"The mill number {number} grinds the grain slowly." for number in range(7)],
    "Die Mühle am Bach mahlt das Korn sehr langsam.",
]
RELEASED = Path(__file__).parents[2] / "data" / "release-0.2.0"


# As lasting as the server in whose folder it lies: a test process may come back to this file.
@pytest.fixture(scope="session")
def shelf(local_server: Server, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """`curated` was tokenized, filtered and deduplicated outside the server's root, in folders that are gone."""
    work, shelf = tmp_path_factory.mktemp("work"), local_server.folder / "shelf"
    texts = [*TEXTS, None]
    columns = {
        "id": [2**63 - 1 - number for number in range(len(texts))],
        "loss": [float("nan"), *(number / 4 for number in range(1, len(texts)))],
        MARKUP: [MARKUP] * len(texts),
        "vector": pa.array([[0.25] * 384] * len(texts), pa.list_(pa.float32(), 384)),
    }
    pyarrow.parquet.write_table(pa.table({"text": texts, **columns}), work / f"{MARKUP}.parquet")
    tokenize(str(work / f"{MARKUP}.parquet"), work / "all", "llama-bpe", keep=tuple(columns), max_rejects=1)
    derive(DedupSpec, [work / "all"], work / "single")
    derive(FilterSpec, [work / "single"], shelf / HOSTILE, where=f"length > 4 OR text = '{MARKUP}'")
    chats = saved(work / "talk.jsonl", jsonl([chat_row("Hi", "Hello world")]))
    tokenize(chats, shelf / "talk", "llama-bpe", chat=True, chat_template=TEMPLATE)
    shutil.rmtree(work)
    for name in ("embedded-chunks", "curated"):
        shutil.copytree(RELEASED / name, shelf / f"older-{name}")
    return shelf


def card(page: Page, heading: str) -> Locator:
    return page.locator("#dataset section", has=page.locator("h2", has_text=heading))


def find(page: Page, kind: str, text: str) -> None:
    page.get_by_label("Search by").select_option(label=kind)
    page.locator("#dataset input[type=search]").fill(text)
    page.get_by_role("button", name="Find", exact=True).click()


def test_a_dataset_opens_from_the_list_and_its_text_stays_text(page: Page, local_server: Server, shelf: Path) -> None:
    visit(page, local_server, "#dataset")
    page.get_by_role("link", name=f"shelf/{HOSTILE_SHOWN}").click()
    expect(page.locator("h1")).to_have_text(f"{shelf}/{HOSTILE_SHOWN}")
    expect(page.locator("#document .tokens")).to_have_text(f"<|begin_of_text|>Hello{MARKUP}")
    expect(page.locator(".excerpt").first).to_have_text(f"Hello{MARKUP}")
    values = [str(2**63 - 1), "nan", MARKUP, "384 numbers: 0.25, 0.25, 0.25, 0.25, ..."]
    expect(page.locator("#document dd:nth-of-type(n+3)")).to_have_text(values)
    expect(card(page, "id").filter(has_text="9,223,").locator("h2")).to_contain_text(f" to {2**63 - 1:,}")
    expect(card(page, "loss")).to_contain_text("No finite value in 1 document.")

    page.locator("#document form").get_by_role("button", name="Next").click()
    expect(page.locator("#document dl")).to_contain_text(f"{MARKUP}.parquet, line 2length2,501 tokens")
    page.locator("#document div.pager").get_by_role("button", name="Next").click()
    expect(page.locator("#document .token")).to_have_count(501)

    page.locator(".steps details").evaluate_all("all => all.forEach(one => one.open = true)")
    expect(page.locator(".steps")).not_to_contain_text("Reading…")
    expect(page.locator("main img")).to_have_count(0)
    page.set_viewport_size({"width": 375, "height": 800})
    overflowing = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.innerText.slice(0, 30))"
    assert page.locator("html, .card").evaluate_all(overflowing) == []


def test_hits_are_paged_and_a_reload_keeps_the_place(page: Page, local_server: Server, shelf: Path) -> None:
    visit_dataset(page, local_server, shelf / HOSTILE)
    find(page, "Phrase", "GRINDS the")
    expect(page.locator(".found")).to_have_text("7 found (63.6%)")
    expect(page.locator(".hit mark")).to_have_text(["grinds the"] * 5)
    card(page, "Documents").get_by_role("button", name="Next").click()
    page.locator(".hit", has_text="number 6").click()
    page.reload()
    expect(page.locator(".excerpt")).to_have_text(TEXTS[-3:-1])
    expect(page.locator("#document .tokens")).to_contain_text("number 6 grinds")

    find(page, "SQL", "size > 1")
    expect(page.locator("#dataset [role=alert]")).to_contain_text('"size", which is no column')
    card(page, "Languages").get_by_role("button", name="German (de)").click()
    expect(page.locator(".excerpt")).to_have_text(TEXTS[-1:])
    expect(page.locator("#dataset [role=alert]")).to_have_count(0)
    find(page, "Phrase", MARKUP)
    expect(page.locator(".hit mark")).to_have_text([MARKUP])
    find(page, "Phrase", "nowhere")
    expect(page.locator(".hits")).to_have_text("No document matches.")


def test_a_long_search_shows_its_progress_stops_and_goes_on(page: Page, local_server: Server, shelf: Path) -> None:
    """The server's replies are held back, and played as those of a larger dataset."""
    waiting: list[Route] = []
    page.route("**/api/dataset/search", lambda route: waiting.append(route))

    def answer(after: str | None, **reply: object) -> None:
        while not waiting:
            page.wait_for_timeout(10)
        assert waiting[0].request.post_data_json["resume"] == after
        waiting.pop(0).fulfill(json=reply)

    visit_dataset(page, local_server, shelf / HOSTILE, phrase="mill")
    search = card(page, "Documents")
    with page.expect_request(lambda request: "quarter" in (request.post_data or "")):
        answer(None, progress=0.25, resume="quarter", found=1, documents=[3])
    expect(search).to_contain_text("1 found so far")
    expect(search.locator(".scan")).to_have_text("25% readStop")
    expect(page.locator(".excerpt")).to_contain_text(["number 0"])
    with page.expect_event("requestfailed"):
        search.get_by_role("button", name="Stop").click()
    expect(search.locator(".scan")).to_have_text("Stopped at 25%Go on")
    assert len(waiting) == 1
    waiting.clear()
    search.get_by_role("button", name="Go on").click()
    answer("quarter", progress=1, resume=None, found=2, documents=[5])
    expect(page.locator(".excerpt")).to_contain_text(["number 0", "number 2"])
    expect(search.locator(".scan")).to_be_hidden()


def test_every_step_shows_what_went_though_its_folder_is_gone(page: Page, local_server: Server, shelf: Path) -> None:
    visit_dataset(page, local_server, shelf / HOSTILE)
    tokenized, single, long = (page.locator(".steps > li").nth(number) for number in range(3))
    tokenized.get_by_text("1 record").click()
    expect(tokenized.locator(".removed")).to_contain_text(f"line {len(TEXTS) + 1}")
    single.get_by_text("1 document,").click()
    expect(single.locator(".removed pre")).to_contain_text(["word99 second", "word99 first"])
    expect(single.locator(".removed")).to_contain_text("similarity 0.9")
    long.get_by_text("12 documents, 48 tokens").click()
    expect(long.locator(".removed pre")).to_have_count(10)
    long.get_by_text("List all 12 removed").click()
    long.get_by_role("button", name="Next").click()
    expect(long.locator("tbody tr")).to_contain_text(["line 15", "line 16"])


def test_a_chat_shows_which_tokens_are_learnt(page: Page, local_server: Server, shelf: Path) -> None:
    visit_dataset(page, local_server, "shelf/talk", document=99)
    expect(page.locator(".token.learnt")).to_have_text(["Hello", " world", "<|eot_id|>"])
    expect(page.locator(".token.unlearnt", has_text="Hi")).to_have_count(1)
    expect(page.locator("#dataset .figures")).to_contain_text("3 to learn")


def test_an_older_dataset_says_what_it_cannot_show(page: Page, local_server: Server, shelf: Path) -> None:
    visit_dataset(page, local_server, shelf / "older-embedded-chunks")
    expect(page.locator("#dataset .notice")).to_contain_text("loses case or spacing")
    expect(page.locator("#document dl")).to_contain_text(" numbers: ")
    expect(page.locator(".steps > li").first).to_contain_text("did not carry along what this step rejected")
    find(page, "SQL", "chunk > 0")
    expect(page.locator(".found")).to_contain_text("%")

    page.get_by_role("link", name="Datasets").click()
    page.get_by_role("link", name="older-curated").click()
    expect(page.locator("#dataset .figures")).to_contain_text("at step 2")
    page.locator(".reason").click()
    expect(page.locator(".removed pre").first).to_be_visible()


def test_an_error_goes_when_its_cause_does(page: Page, local_server: Server, shelf: Path, tmp_path: Path) -> None:
    visit(page, local_server, "#dataset")
    page.get_by_label("Folder").fill(str(tmp_path))
    page.keyboard.press("Enter")
    alert = page.locator("#dataset [role=alert]")
    expect(alert).to_contain_text("outside this server's roots")
    page.get_by_label("Folder").fill("shelf/later")
    page.keyboard.press("Enter")
    expect(alert).to_contain_text("is not a dataset")
    shutil.copytree(shelf / "talk", shelf / "later")
    expect(page.locator("#document .tokens")).to_contain_text("Hello world")
    expect(alert).to_have_count(0)

    tokenize(saved(tmp_path / "in.jsonl", jsonl(["Other text"])), shelf / "later", overwrite=True)
    page.get_by_role("button", name="Random").click()
    expect(page.locator("#document .tokens")).to_have_text("Other text")
