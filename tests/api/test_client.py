"""The Python interface, on local workers and through Redis."""

import asyncio
import json
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

from tests.support.reference import reference
from tests.support.targets import client, model_files, target  # noqa: F401
from tokenmill import AsyncClient, Chat, Client, Trusted, open_dataset
from tokenmill.errors import InputError, JobError, ModelError, UsageError
from tokenmill.jobs import CountSpec, TokenizeSpec

# ruff: noqa: F811

FOX = "The quick brown fox jumped over the lazy dog."
FOX_IDS = [128000, 791, 4062, 14198, 39935, 27096, 927, 279, 16053, 5679, 13]
TURN = "<|im_start|>user\nHello<|im_end|>"
TURN_AS_TEXT = [27, 91, 320, 62, 9688, 91, 29, 7220, 198, 15496, 27, 91, 320, 62, 437, 91, 29]
CHAT = Chat([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi there"}])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["auto", "llama.cpp"])
@pytest.mark.parametrize(
    ("model", "text", "add_special", "parse_special", "ids"),
    [
        ("llama3", FOX, True, False, FOX_IDS),
        ("chatml", TURN, False, True, [50296, 7220, 198, 15496, 50295]),
        ("chatml", TURN, False, False, TURN_AS_TEXT),
        ("spm", "<start>Hello<end>", True, False, [1, 32000, 15043, 32001]),
        ("spm", "a</s>", True, False, [1, 263, 829, 29879, 29958]),
        ("spm", "a</s>", True, True, [1, 263, 2]),
    ],
)
def test_known_ids(client, target, engine, model, text, add_special, parse_special, ids):
    options = {"add_special": add_special, "parse_special": parse_special, "engine": engine}
    assert client.tokenize([text], model=target.models[model], **options).result()[0].tolist() == ids


def test_a_result_is_a_sequence_of_arrays(client, target):
    job = client.tokenize([FOX, "", "🦙"], model=target.models["llama3"])
    tokens = job.result(timeout=120)
    assert [document.dtype for document in tokens] == [np.uint32] * 3
    assert [document.tolist() for document in tokens[:2]] == [FOX_IDS, [128000]]
    assert b"".join(tokens.pieces(-1)).decode() == "<|begin_of_text|>🦙"
    assert tokens.mask(0) is None
    assert tokens[0].flags.writeable
    assert job.status().state == "done"
    assert client.job(job.id).result().ids(0) == FOX_IDS
    assert len(client.tokenize([], model=target.models["llama3"]).result()) == 0


@pytest.mark.parametrize("numbers", [2000, 20_000])
def test_a_long_document_has_pieces_too(client, target, numbers):
    text = " ".join(map(str, range(numbers)))
    tokens = client.tokenize([text], model=target.models["chatml"]).result()
    assert tokens[0].dtype == np.uint16
    assert b"".join(tokens.pieces(0)).decode() == text


def test_only_trusted_text_and_ids_make_control_tokens(client, target):
    document = [Trusted("<|im_start|>"), TURN, 50295]
    assert client.tokenize([document], model=target.models["chatml"]).result().ids(0) == [50296, *TURN_AS_TEXT, 50295]


def test_chats_and_texts_keep_their_order(client, target):
    model = target.models["chatml"]
    tokens = client.tokenize(["Hello", CHAT, "Hello"], model=model).result()
    assert tokens.ids(0) == tokens.ids(2) == [15496]
    assert b"".join(tokens.pieces(1)).decode() == f"{TURN}\n<|im_start|>assistant\nHi there<|im_end|>\n"
    assert client.decode([tokens[1][tokens.mask(1) == 1]], model=model).result() == ["Hi there<|im_end|>"]
    assert client.count(["Hello", CHAT], model=model) == [1, len(tokens[1])]


def test_decoding_removes_only_the_space_that_spm_added(client, target):
    model = target.models["spm"]
    tokens = client.tokenize([" i != j , k", "🦙"], model=model, add_special=False).result()
    texts = client.decode([*tokens, tokens[1][:2]], model=model).result()
    assert texts == [" i != j , k", "🦙", "\ufffd"]
    assert texts.raw[2] == b"\xf0"


def test_jobs_of_one_batch_keep_their_own_options_and_errors(client, target):
    rng = random.Random(7)
    words = ["word", " ", "\n", "<|end_of_text|>", "é", "123"]
    specs = [
        rng.choice([TokenizeSpec, CountSpec])(
            model=target.models["llama3"],
            documents=["".join(rng.choices(words, k=rng.randrange(9))) for _ in range(rng.randrange(4))],
            add_special=rng.random() < 0.5,
            parse_special=rng.random() < 0.5,
        )
        for _ in range(400)
    ]
    bad = TokenizeSpec(model=target.models["llama3"], documents=["fine", [128256]])
    failing, *jobs = client.submit_many([bad, *specs])
    for spec, job in zip(specs, jobs, strict=True):
        ids = reference("llama-bpe").many(
            spec.documents, add_special=spec.add_special, parse_special=spec.parse_special
        )
        if spec.kind == "count":
            assert job.result() == list(map(len, ids))
        else:
            assert [document.tolist() for document in job.result()] == ids
    with pytest.raises(InputError, match=r"(?i)document 1\b.*128256"):
        failing.result()
    assert failing.status().state == "failed"


def test_metadata_of_a_model_and_of_a_file(client, target, model_files, tmp_path):
    assert len(client.metadata(target.models["llama3"]).result()["tokenizer.ggml.tokens"]) == 128_256
    metadata = client.metadata(model_files["spm"], out=tmp_path / "spm.json").result()
    assert metadata["tokenizer.ggml.tokens"][-1] == "<end>"
    assert json.loads((tmp_path / "spm.json").read_bytes())["metadata"]["tokenizer.ggml.model"] == "llama"


def test_a_small_job_can_be_stored_as_a_dataset(client, target, tmp_path):
    tokens = client.tokenize(["Hello", CHAT], model=target.models["chatml"], out=tmp_path / "out").result()
    dataset = open_dataset(tmp_path / "out")
    assert [dataset[index].tolist() for index in range(len(dataset))] == [tokens.ids(0), tokens.ids(1)]
    assert dataset.mask(1).tolist() == tokens.mask(1).tolist()


def test_a_dataset_and_its_paths_start_from_the_callers_folder(client, target, tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "{FOX}"}}\n' * 300)
    monkeypatch.chdir(tmp_path)
    job = client.tokenize_dataset(["*.jsonl"], model=target.models["llama3"], out="out", shard_size=4000)
    assert job.result()["documents"] == 300
    status = job.status()
    assert status.shards_done == status.shards_total > 1
    assert (status.tokens, status.size_done) == (300 * len(FOX_IDS), status.size_total)
    assert open_dataset("out")[299].tolist() == FOX_IDS


def test_mistakes_are_refused_at_the_call(client, target):
    model = target.models["llama3"]
    with pytest.raises(UsageError, match="list of documents"):
        client.count(FOX, model=model)
    with pytest.raises(UsageError, match="inputs must be a path, a URL or a list"):
        client.tokenize_dataset({"train": "a.jsonl"}, model=model, out="out")
    with pytest.raises(UsageError, match=r"no option 'text_feild'. Did you mean 'text_field'"):
        client.tokenize_dataset(["a.jsonl"], model=model, out="out", text_feild="body")
    with pytest.raises(UsageError, match="shard_size"):
        client.tokenize_dataset(["a.jsonl"], model=model, out="out", shard_size=-1)
    with pytest.raises(UsageError, match="out must be a path"):
        client.tokenize_dataset(["a.jsonl"], model=model, out="")
    with pytest.raises(JobError, match="nonesuch"):
        client.job("nonesuch")
    with pytest.raises(ModelError, match="nonesuch" if client.is_local else "llama3"):
        client.count([FOX], model="nonesuch")


def test_a_count_leaves_no_job(client, target, monkeypatch):
    submitted = []
    submit = client.dispatcher.submit
    monkeypatch.setattr(client.dispatcher, "submit", lambda spec: submitted.append(submit(spec)) or submitted[-1])
    assert client.count([FOX], model=target.models["llama3"]) == [len(FOX_IDS)]
    with pytest.raises(JobError):
        client.job(submitted[0])


def test_threads_share_a_client(client, target):
    with ThreadPoolExecutor(16) as threads:
        counts = threads.map(lambda size: client.count([" a" * size], model=target.models["chatml"]), range(200))
        assert list(counts) == [[size] for size in range(200)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_client_works_on_both_sides_of_a_fork(client, target):
    def count():
        assert client.count([" a a a"], model=target.models["chatml"]) == [3]

    count()
    child = multiprocessing.get_context("fork").Process(target=lambda: (count(), client.close()), daemon=True)
    child.start()
    count()
    child.join()
    assert child.exitcode == 0
    count()


def test_the_async_client_has_every_method():
    public = {name for name, value in vars(Client).items() if callable(value) and not name.startswith("_")}
    assert all(asyncio.iscoroutinefunction(getattr(AsyncClient, name)) for name in public)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_jobs(target, backend):
    async def main():
        async with AsyncClient(target.url) as client:
            job = await client.tokenize([FOX], model=target.models["llama3"])
            assert (await job.result(timeout=120)).ids(0) == FOX_IDS
            assert (await (await client.job(job.id)).status()).state == "done"
            with pytest.raises(InputError):
                await client.count([[10**6]], model=target.models["llama3"])

    anyio.run(main, backend=backend)


async def test_a_thousand_tasks_each_get_their_own_answer(target):
    async with AsyncClient(target.url) as client:
        sizes = [number % 50 for number in range(1000)]
        counts = await asyncio.gather(*(client.count([" a" * size], model=target.models["chatml"]) for size in sizes))
    assert counts == [[size] for size in sizes]
