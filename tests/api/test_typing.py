"""mypy sees each option of each method of a client and a tokenizer, on a user's script."""

import re

import pytest
from mypy import api as mypy

from tests import ROOT
from tokenmill import AsyncClient, Client
from tokenmill.jobs import LONG_JOBS

# A line that must be refused names mypy's code for the fault.
SCRIPT = """
from pathlib import Path
from typing import Any, assert_type

from tokenmill import AsyncClient, Chat, Client, Tokenizer, Trusted
from tokenmill.jobs import DedupSpec

with Client() as client:
    job = client.tokenize_dataset([Path("a.jsonl")], model=Path("m.gguf"), out="out", keep=["id"], max_length=512)
    assert_type(job.result(), dict[str, Any])
    assert_type(client.count(["a", Chat([])], model="m", timeout=5, add_special=False), list[int])
    assert_type(client.tokenize(documents=["a"], model="m").result().ids(0), list[int])
    client.mix(["a", Path("b")], out="out", weights=[0.7, 0.3])
    client.submit(DedupSpec(sources="a", out="b"))

    client.tokenize_dataset(["a"], model="m", out="out", max_lenght=512)  # call-arg
    client.tokenize_dataset(["a"], model="m", out="out", max_length="512")  # arg-type
    client.export("a", out="out", format="csv")  # arg-type
    client.export("a", out="out")  # call-arg
    client.dedup("a", out=7)  # arg-type
    client.count(["a"], model="m", timeout="5")  # arg-type
    client.embed(["a"], model="m", polling="mean")  # call-arg

tokenizer = Tokenizer(Path("m.gguf"))
assert_type(tokenizer.encode(["a", 7, Trusted("b")], add_special=False, engine="native"), list[int])
assert_type(tokenizer.decode(tokenizer.encode_batch(["a"], threads=2)[0], skip_special=True), str)
assert_type(tokenizer.render(Chat([], continue_final_message=True), template_vars={"a": 1}), str)
assert_type((tokenizer.stream().push(1), tokenizer.chunks("a", 5)[0].end), tuple[str, int])

tokenizer.encode("a", add_special_tokens=False)  # call-arg
tokenizer.count("a", engine="fast")  # arg-type
tokenizer.decode(["a"])  # list-item
tokenizer.audited()  # attr-defined


async def main(client: AsyncClient) -> None:
    job = await client.dedup("a", out="out", threshold=0.9)
    assert_type(await job.result(), dict[str, Any])
    assert_type(await client.count(["a"], model="m", timeout=5), list[int])

    await client.dedup("a", out="out", treshold=0.9)  # call-arg
    await client.count(["a"], model="m", add_special="no")  # arg-type
"""


@pytest.mark.slow
def test_mypy_catches_a_misspelt_option_and_a_wrong_type(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(ROOT / "api"))

    report, _, _ = mypy.run(["--strict", "--follow-imports=silent", "script.py"])

    found = re.findall(r"(?m)^script.py:(\d+): error: .*\[([\w-]+)\]$", report)
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert found == [(str(number), line.rpartition("# ")[2]) for number, line in lines if "  # " in line], report


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_each_long_job_has_a_method(client):
    described = {getattr(member, "__doc__", None) for member in vars(client).values()}
    assert [job.spec.__name__ for job in LONG_JOBS.values() if job.spec.__doc__ not in described] == []
