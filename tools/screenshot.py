"""Take docs/dashboard.png from a real run on the benchmark's web pages: `python -m tools.screenshot`.

The datasets lie on a MinIO of its own, so that the picture shows no path of this machine.
"""

import os
import shutil
import tempfile
from itertools import islice
from pathlib import Path

from playwright.sync_api import expect

from bench.corpora import corpus
from tests.support.browser import chromium, visit_dataset
from tests.support.s3 import running_s3
from tests.support.serve import Server
from tokenmill import Client, storage
from tools.llama_source import vocabulary

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
WIDTH = 1280
BUCKET = "s3://corpus"


def curate(model: Path) -> None:
    with corpus("pages").open("rb") as pages:
        storage.write(f"{BUCKET}/pages.jsonl", b"".join(islice(pages, 0, None, 3)))
    with Client() as client:
        client.tokenize_dataset([f"{BUCKET}/pages.jsonl"], model=model, out=f"{BUCKET}/tokens").result()
        client.dedup([f"{BUCKET}/tokens"], out=f"{BUCKET}/unique").result()
        client.filter(
            [f"{BUCKET}/unique"], out=f"{BUCKET}/clean", where=["length > 150", "_language_score > 0.6"]
        ).result()


def take_picture(model: Path) -> None:
    with Server("--model", model, "--root", BUCKET, cwd=model.parent) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": WIDTH}, device_scale_factor=1.25)
        visit_dataset(page, server, f"{BUCKET}/clean", phrase="virtual machine")
        page.locator(".hit").first.click()
        expect(page.locator(".scan:visible, .stale")).to_have_count(0)
        expect(page.locator("#connection")).to_contain_text("Local workers")
        page.mouse.move(0, 0)
        height = page.locator(".steps").evaluate("steps => steps.getBoundingClientRect().bottom + scrollY + 12")
        page.screenshot(path=PICTURE, full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


def main(folder: Path) -> None:
    model = shutil.copy(vocabulary("llama-bpe"), folder / "llama3.gguf")
    with running_s3(folder / "s3") as s3:
        (s3.folder / storage.name(BUCKET)).mkdir()
        # The developer's own settings could lead to another server.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(s3.environment)
        curate(model)
        take_picture(model)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
