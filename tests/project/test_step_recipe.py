"""The manual's recipe for a step is all that a step needs."""

import os
import re
import subprocess
import sys

import pytest

from tests import ROOT
from tests.support.cli import tokenmill
from tests.support.datasets import documents, jsonl, saved, sentences, tokenize
from tests.support.serve import Server, refusal
from tools.llama_source import vocabulary

SPEC, STEP, ROW = re.findall(r"(?ms)^```py\n(.*?)^```$", (ROOT / "docs/architecture.md").read_text())

# Every Python process imports this first. It stands for the edit of the registry.
REGISTERING = """
from tokenmill.jobs.registry import LONG_JOBS, LongJob

LONG_JOBS |= {{{row}}}
"""

CLIENTS = """
import asyncio
from short_spec import ShortSpec
from tokenmill import AsyncClient, Client

async def main():
    async with AsyncClient() as client:
        await (await client.submit(ShortSpec(sources="data", out="async", limit=20))).result()

with Client() as client:
    client.submit(ShortSpec(sources="data", out="sync", limit=20)).result()
asyncio.run(main())
"""


@pytest.fixture
def env(tmp_path):
    site = tmp_path / "site"
    saved(site / "short_spec.py", SPEC.encode())
    saved(site / "short_step.py", STEP.encode())
    row = ROW.replace("tokenmill_worker.steps.short", "short_step").replace("tokenmill.jobs.short", "short_spec")
    saved(site / "sitecustomize.py", REGISTERING.format(row=row).encode())
    return {"PYTHONPATH": str(site)}


@pytest.fixture
def short(tmp_path):
    """The documents of `data` that the step keeps."""
    tokenize(saved(tmp_path / "a.jsonl", jsonl(sentences(50))), tmp_path / "data")
    kept = [ids for ids in documents(tmp_path / "data") if len(ids) <= 20]
    assert 0 < len(kept) < 50
    return kept


def test_it_has_a_command(env, short, tmp_path):
    assert "keep the short documents" in tokenmill("--help", env=env).stdout
    assert "the most tokens in a document (default: 100)" in tokenmill("short", "--help", env=env).stdout
    assert "too long" in tokenmill("short", "data", "--out", "out", "--limit", 20, cwd=tmp_path, env=env).stdout
    assert documents(tmp_path / "out") == short
    assert "--limit was 20" in tokenmill("short", "data", "--out", "out", cwd=tmp_path, env=env, code=1).stderr


@pytest.mark.slow
def test_both_clients_submit_it(env, short, tmp_path):
    subprocess.run([sys.executable, "-c", CLIENTS], cwd=tmp_path, env=os.environ | env, check=True)
    assert documents(tmp_path / "sync") == documents(tmp_path / "async") == short


def test_it_has_an_endpoint(env, short, tmp_path):
    with Server("--model", vocabulary("gpt-2"), cwd=tmp_path, env=env) as server:
        assert server.ended(server.post("/api/short", sources=["data"], out="out", limit=20))["state"] == "done"
        assert "roots" in refusal(server.http.post("/api/short", json={"sources": ["/etc"], "out": "other"}), 403)
        described = server.get("/openapi.json")
    assert documents(tmp_path / "out") == short
    assert described["paths"]["/api/short"]["post"]["summary"] == "Keep the short documents."
    limit = described["components"]["schemas"]["ShortRequest"]["properties"]["limit"]
    assert (limit["description"], limit["default"]) == ("the most tokens in a document", 100)
