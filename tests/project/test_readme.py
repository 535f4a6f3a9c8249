"""The README's examples run as they stand, and do what it says."""

import gzip
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pyarrow.parquet
import pytest

from tests import ROOT
from tests.support import pages
from tests.support.datasets import jsonl, saved
from tests.support.quick import skip_if_quick
from tests.worker.readers.test_wet import record
from tokenmill import open_dataset

MENU = "Home\nNews and events\nContact us"
FOOTER = "We use cookies to make this site work.\nAll rights reserved."
QUESTION = (
    "A baker buys twelve sacks of flour on Monday and uses three of them each day, so how many are left on Thursday?"
)
GOOD = [
    pages.ENGLISH,
    """Bees leave the hive as soon as the morning sun has warmed its walls.
Each worker may visit several hundred flowers before she returns with her load of nectar and pollen.
Inside, younger bees fan the open cells until most of the water has gone.
What remains is honey, which the colony needs to survive the long months of frost and rain.""",
]
LEAK = f"""Our teacher likes to begin the week with a puzzle that the whole class can discuss.
{QUESTION}
Most pupils drew a small table with one row for each morning, and a few simply counted backwards on their fingers."""
BAD = [pages.GERMAN, pages.FRENCH, pages.CHINESE, LEAK, *(f"Offer {number} ends soon!" for number in range(6))]


def run_example(language: str, number: int, folder: Path) -> str:
    skip_if_quick()
    code = re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / "README.md").read_text())[number]
    command = ["bash", "-ec", code] if language == "bash" else [sys.executable, "-c", code]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"PATH": path, "HF_DATASETS_CACHE": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def wet_record(number: int, body: str) -> bytes:
    return gzip.compress(record(f"{MENU}\n{body}\n{FOOTER}".encode(), url=f"https://example.com/{number}"))


@pytest.fixture(scope="module")
def curated(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("readme")
    bodies = [*GOOD, *BAD, textwrap.fill(GOOD[0].upper(), 90)]
    saved(folder / "crawl/00000.warc.wet.gz", b"".join(wet_record(*each) for each in enumerate(bodies)))
    saved(folder / "benchmark.jsonl", jsonl([{"question": QUESTION}]))
    run_example("bash", 0, folder)
    return folder


def test_the_first_example_needs_no_file_and_prints_what_it_says(tmp_path: Path) -> None:
    assert f"# {run_example('python', 0, tmp_path)}" in (ROOT / "README.md").read_text()


def test_raw_pages_become_rows_of_good_english_alone(curated: Path) -> None:
    counts = [len(open_dataset(curated / name)) for name in ("pages", "unique", "bodies", "good", "clean")]
    assert counts == [13, 12, 12, 3, 2]
    clean = open_dataset(curated / "clean")
    assert [clean.text(index) for index in range(len(clean))] == GOOD
    (row,) = pyarrow.parquet.read_table(curated / "rows/train.parquet").to_pylist()
    eos = clean.manifest["vocabulary"]["eos"]
    assert sorted(row["input_ids"]) == sorted(token for ids in clean for token in (*ids.tolist(), eos))
    assert f"{GOOD[0]} https://example.com/0" in run_example("python", 1, curated)


@pytest.mark.extended
def test_trl_trains_on_those_rows(curated: Path) -> None:
    loss = re.search(r"'train_loss': '?([\d.]+)", run_example("py", 0, curated))
    # The model has learnt English, so the right ids have a loss far below the 10.8 of random ones.
    assert loss and 0 < float(loss[1]) < 5
