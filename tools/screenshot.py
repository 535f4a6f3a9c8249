"""Take docs/dashboard.png from a real fleet at work on the benchmark's corpora: `python -m tools.screenshot`."""

import tempfile
from pathlib import Path

from bench.corpora import CORPORA, FOLDER, corpus
from tests.support.browser import chromium
from tests.support.fleet import Daemon
from tests.support.redis import RedisServer
from tests.support.serve import Server
from tokenmill import Client
from tools.llama_source import vocabulary

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
WIDTH = 1280


def main(folder: Path) -> None:
    prose, corpora = corpus("prose"), list(map(corpus, CORPORA))
    models = {"llama3": vocabulary("llama-bpe"), "qwen2": vocabulary("qwen2")}
    with (
        RedisServer(folder / "redis") as redis,
        Daemon(redis.url, models, f"--root={FOLDER}", root=folder),
        Server("--redis", redis.url, cwd=folder) as server,
        Client(redis.url) as client,
        chromium() as browser,
    ):
        client.tokenize_dataset([prose], model="llama3", out=folder / "prose-llama3").result()
        client.export(folder / "prose-llama3", out=folder / "prose-megatron", format="megatron").result()
        page = browser.new_page(viewport={"width": WIDTH, "height": WIDTH // 2}, device_scale_factor=1.5)
        page.goto(server.link)
        # A speed takes two statuses, and these jobs last about two seconds.
        page.evaluate("setInterval(() => dispatchEvent(new Event('jobchange')), 500)")
        for model in models:
            client.tokenize_dataset(corpora, model=model, out=folder / f"all-{model}", shard_size=16_000_000)
        page.locator("#active-jobs .job", has_text=" left").nth(len(models) - 1).wait_for()
        page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
