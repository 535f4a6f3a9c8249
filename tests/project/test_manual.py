"""The manual's `python` and `bash` examples run, in order, and its links lead somewhere. See test_readme.py too."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import ROOT
from tests.support import tiny_models
from tests.support.chats import templates
from tests.support.datasets import chat_row, jsonl, saved, sentences
from tests.support.fleet import Fleet
from tokenmill import gguf
from tools.llama_source import vocabulary

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page: Path) -> list[tuple[str, str]]:
    return re.findall(r"(?ms)^```(python|bash)\n(.*?)^```$", page.read_text())


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("manual") / "model.gguf"
    template = next(text for name, text in templates().items() if "Llama-3.1-8B" in name)
    metadata = gguf.read_metadata(vocabulary("llama-bpe"))
    gguf.write_vocabulary(metadata, path, changes={"tokenizer.chat_template": template})
    return path


@pytest.mark.usefixtures("local_tiktoken")
@pytest.mark.parametrize("page", [page for page in PAGES[1:] if examples(page)], ids=lambda page: page.name)
def test_examples_run(page: Path, model: Path, fleet: Fleet, tmp_path: Path) -> None:
    os.link(model, tmp_path / "model.gguf")
    tiny_models.decoder(tmp_path / "smollm2-135m.gguf")
    tiny_models.encoder(tmp_path / "e5-small-v2.gguf")
    (tmp_path / "corpus").mkdir()
    for number in range(2):
        rows = ({"id": f"{number}-{line}", "text": text} for line, text in enumerate(sentences(200, seed=number)))
        saved(tmp_path / "corpus" / f"part-{number}.jsonl", jsonl(rows))
    saved(tmp_path / "chats.jsonl", jsonl(chat_row(f"What is {n} + 1?", f"It is {n + 1}.") for n in range(50)))
    for seed, name in enumerate(("web", "code", "books", "web-week-2")):
        texts = enumerate(sentences(200, seed=seed, longest=60) * 2)
        saved(tmp_path / f"downloads/{name}/a.jsonl", jsonl({"text": text, "score": line % 5} for line, text in texts))
    saved(tmp_path / "downloads/benchmark.jsonl", jsonl([{"question": "Which mill grinds slowly, and which fast?"}]))

    # One Python program for the page, so that a later example can use an earlier one's names.
    program = ["import subprocess as _subprocess"]
    for language, code in examples(page):
        program.append(code if language == "python" else f"_subprocess.run(['bash', '-exc', {code!r}], check=True)")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "REDIS_URL": fleet.url}
    command = [sys.executable, "-c", "\n".join(program)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page: Path) -> None:
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page() -> None:
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
