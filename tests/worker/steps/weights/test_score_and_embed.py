"""The steps `score` and `embed`, on tiny models, against one document at a time."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support import tiny_models as tiny
from tests.support.datasets import Steps, chat_row, contents, derive, documents, export, jsonl, saved, tokenize
from tokenmill import open_dataset
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import DatasetError, IncompatibleWorkerError, InputError, ModelError, UsageError
from tokenmill.jobs import EmbedDatasetSpec, FilterSpec, ScoreDatasetSpec, TokenizeSpec
from tokenmill_worker.llama import inference
from tokenmill_worker.steps.tokenize import write_documents
from tokenmill_worker.steps.weights import tasks
from tokenmill_worker.tokenizer import ModelTokenizer

RELEASED = Path(__file__).parents[3] / "data/release-0.2.0"
CLOSE = 2e-3
LONG = " ".join(tiny.sentences(30, seed=1))
TEXTS = [*tiny.sentences(20), "", LONG, "Größe <s> 世界 mill"]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(tasks, "LEAST_TOKENS", 150)


@pytest.fixture
def file(tmp_path) -> str:
    return saved(tmp_path / "texts.jsonl", jsonl(TEXTS))


def begin(kind, model: ModelTokenizer, source, out, **options) -> Steps:
    return Steps(kind(model=model.location, inputs=(str(source),), out=str(out), **options), model).begin()


def score(*arguments, **options) -> dict:
    return begin(ScoreDatasetSpec, *arguments, **options).complete()


def embed(*arguments, **options) -> dict:
    return begin(EmbedDatasetSpec, *arguments, **options).complete()


def assert_losses(out, model: ModelTokenizer, texts=TEXTS) -> None:
    ids = list(map(model.encode, texts))
    expected = [tiny.loss(model.location, each) for each in ids]
    np.testing.assert_allclose(open_dataset(out).column("loss"), expected, atol=CLOSE)
    assert open_dataset(out).column("scored").tolist() == [len(each) - 1 for each in ids]


def embedded(model: ModelTokenizer, texts, **options) -> np.ndarray:
    return np.array([tiny.embedding(model.location, model.encode(text), **options) for text in texts])


@pytest.mark.slow
def test_files_are_tokenized_scored_and_then_filtered(decoder, file, out, tmp_path):
    manifest = score(decoder, file, out, keep=("id",), shard_size=700)
    assert_losses(out, decoder)
    dataset = open_dataset(out)
    assert documents(out) == list(map(decoder.encode, TEXTS))
    assert dataset.column("id").tolist() == [dataset.source(i).line - 1 for i in range(len(TEXTS))]
    assert [step["step"] for step in manifest["steps"]] == ["tokenize", "score"]
    losses, scored, step = dataset.column("loss"), dataset.column("scored"), manifest["steps"][-1]
    assert (step["empty"], step["scored"]) == (1, scored.sum())
    assert step["loss"] == pytest.approx(np.nansum(losses * scored) / scored.sum())
    assert not [name for name in contents(out) if name.startswith(".")]
    assert not list(find_faults(dataset))

    limit = float(np.nanmedian(losses)) + 1e-4
    derive(FilterSpec, [out], tmp_path / "low", where=f"loss < {limit}")
    assert open_dataset(tmp_path / "low").column("id").tolist() == np.flatnonzero(losses < limit).tolist()


def test_a_dataset_of_another_vocabulary_keeps_its_ids(decoder, file, tmp_path):
    tokenize(file, tmp_path / "large", "llama-spm", append_eos=True)
    score(decoder, tmp_path / "large", tmp_path / "out")
    assert_losses(tmp_path / "out", decoder)
    assert documents(tmp_path / "out") == documents(tmp_path / "large")
    assert os.path.samefile(
        *(open_dataset(tmp_path / name).parts[0].location(".tokens.npy") for name in ("out", "large"))
    )


def test_a_chat_is_scored_on_its_learnt_tokens(decoder, tmp_path):
    chats = saved(tmp_path / "chats.jsonl", jsonl(chat_row(*tiny.sentences(2, seed=seed)) for seed in range(5)))
    score(decoder, chats, tmp_path / "out", chat=True)
    dataset = open_dataset(tmp_path / "out")
    expected = [tiny.loss(decoder.location, ids, dataset.mask(i)) for i, ids in enumerate(dataset)]
    np.testing.assert_allclose(dataset.column("loss"), expected, atol=CLOSE)
    assert dataset.column("scored").sum() == dataset.manifest["learned"] < dataset.manifest["tokens"] * 0.8
    other = ModelTokenizer(tiny.decoder(tmp_path / "other.gguf", spare_tokens=1))
    with pytest.raises(DatasetError, match="holds chats in another vocabulary"):
        score(other, tmp_path / "out", tmp_path / "again")
    with pytest.raises(UsageError, match="is for plain text"):
        embed(decoder, tmp_path / "out", tmp_path / "again", pooling="last", overlong="split")


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "query: "])
@pytest.mark.parametrize(("name", "stored_as"), [("encoder", None), ("decoder", None), ("encoder", "llama-bpe")])
def test_embeddings_are_those_of_the_prefix_and_text_together(request, name, stored_as, prefix, file, tmp_path):
    model = request.getfixturevalue(name)
    if stored_as:
        tokenize(file, file := tmp_path / "stored", stored_as, append_eos=True)
    embed(model, file, tmp_path / "out", prefix=prefix, pooling="mean")
    expected = embedded(model, [prefix + text for text in TEXTS])
    np.testing.assert_allclose(open_dataset(tmp_path / "out").column("embedding"), expected, atol=CLOSE)


def test_a_long_document_gets_the_mean_of_its_chunks(encoder, file, tmp_path):
    manifest = embed(encoder, file, tmp_path / "out", context=32, prefix="query: ")
    texts = [chunk.text for chunk in encoder.chunks(LONG, 30)]
    mean = np.array([encoder.count(text) - 2 for text in texts]) @ embedded(encoder, [f"query: {t}" for t in texts])
    found = open_dataset(tmp_path / "out").column("embedding")[TEXTS.index(LONG)]
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=CLOSE)
    assert manifest["steps"][-1]["overlong"] == 1


def test_ids_that_the_models_tokenizer_would_not_give_stay_as_they_are(encoder, tmp_path):
    """As those of a Hugging Face tokenizer, where llama.cpp's differs from it."""
    letters = [encoder.vocabulary.token_id(piece) for piece in (" m", "i", "l", "l")]
    ids = [*encoder.vocabulary.prefix, *letters * 3, *encoder.vocabulary.suffix]
    spec = TokenizeSpec(model=encoder.location, documents=[ids], add_special=False)
    write_documents(
        TokenizeSpec(model=encoder.location, documents=[], out=f"{tmp_path}/in"),
        encoder,
        "native",
        encoder.tokenize(spec),
        text_bytes=0,
    )
    embed(encoder, tmp_path / "in", tmp_path / "out", prefix="query: ", context=12)
    before = encoder.encode("query: ")[:-1]
    rows = [tiny.embedding(encoder.location, [*before, *letters * count, ids[-1]]) for count in (2, 1)]
    mean = 2 * rows[0] + rows[1]
    np.testing.assert_allclose(
        open_dataset(tmp_path / "out").column("embedding")[0], mean / np.linalg.norm(mean), atol=CLOSE
    )


def test_the_exact_text_is_read_and_kept(encoder, decoder, tmp_path):
    texts = ["See you on  Tuesday.", "see you on tuesday."]
    embed(encoder, saved(tmp_path / "days.jsonl", jsonl(texts)), tmp_path / "embedded")
    score(decoder, tmp_path / "embedded", tmp_path / "scored")
    assert_losses(tmp_path / "scored", decoder, texts)
    derive(FilterSpec, [tmp_path / "scored"], tmp_path / "kept", where="text LIKE '%Tuesday%'")
    kept = open_dataset(tmp_path / "kept")
    assert (len(kept), kept.text(0)) == (1, texts[0])


def test_an_older_dataset_that_has_lost_its_text_is_refused(decoder, tmp_path):
    with pytest.raises(DatasetError, match="does not hold its exact text"):
        score(decoder, RELEASED / "uncased", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("prefix", ["", "query: "])
def test_last_token_pooling_reads_an_eos(decoder, prefix, tmp_path):
    texts = tiny.sentences(3)
    file = saved(tmp_path / "texts.jsonl", jsonl(texts))
    embed(decoder, file, tmp_path / "out", pooling="last", prefix=prefix, append_eos=bool(prefix))
    ids = [[*decoder.encode(prefix + text), decoder.vocabulary.eos] for text in texts]
    expected = [tiny.embedding(decoder.location, each, "last") for each in ids]
    np.testing.assert_allclose(open_dataset(tmp_path / "out").column("embedding"), expected, atol=CLOSE)

    embed(decoder, file, tmp_path / "bare", pooling="last", overrides={"tokenizer.ggml.add_eos_token": False})
    expected = embedded(decoder, texts, pooling="last")
    np.testing.assert_allclose(open_dataset(tmp_path / "bare").column("embedding"), expected, atol=CLOSE)


def test_no_column_is_replaced(decoder, encoder, file, tmp_path):
    score(decoder, file, tmp_path / "one")
    with pytest.raises(UsageError, match=r'a column "loss" already, which score would replace. Give the new one'):
        score(decoder, tmp_path / "one", tmp_path / "two")
    score(decoder, tmp_path / "one", tmp_path / "two", column="short", context=16)
    assert_losses(tmp_path / "two", decoder)
    embed(encoder, tmp_path / "two", tmp_path / "three")
    with pytest.raises(UsageError, match='a column "embedding" already'):
        embed(encoder, tmp_path / "three", tmp_path / "four")
    manifest = embed(decoder, tmp_path / "three", tmp_path / "four", pooling="mean", column="other")
    assert manifest["kept"] == ["loss", "scored", "short", "short_scored", "embedding", "other"]
    np.testing.assert_allclose(open_dataset(tmp_path / "four").column("other"), embedded(decoder, TEXTS), atol=CLOSE)


@pytest.mark.parametrize("step", [score, embed])
def test_a_flawed_vocabulary_is_refused_for_a_dataset_of_another(step, decoder, file, tmp_path):
    tokenize(file, tmp_path / "in")
    with pytest.raises(ModelError, match=r"has no tokenizer.ggml.pre"):
        step(decoder, tmp_path / "in", tmp_path / "out", overrides={"tokenizer.ggml.pre": ""})
    assert not (tmp_path / "out").exists()


def test_a_job_on_files_claims_its_folder_first_and_has_one_plan(decoder, file, tmp_path):
    out = tmp_path / "out"
    steps = begin(ScoreDatasetSpec, decoder, file, out, shard_size=700)
    with pytest.raises(DatasetError, match="holds another plan: context was 2048 and is 64"):
        begin(ScoreDatasetSpec, decoder, file, out, shard_size=700, context=64)
    assert not contents(out, ".npy")
    keys, manifest = steps.keys(), steps.complete()
    assert keys == dict.fromkeys(["tokenize", "divide", "score", "write"], manifest["plan"])

    times = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    again = begin(ScoreDatasetSpec, decoder, file, out, shard_size=700)
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == times
    assert (again.work.tasks, again.work.totals.documents) == (0, len(TEXTS))
    assert again.advance() == manifest

    os.remove(open_dataset(out).parts[1].location(".tokens.npy"))
    score(decoder, file, out, shard_size=700)
    assert_losses(out, decoder)
    assert not list(find_faults(open_dataset(out)))

    saved(Path(file), jsonl(TEXTS[1:]))
    with pytest.raises(DatasetError, match=r"texts\.jsonl has changed since it was planned"):
        score(decoder, file, out, shard_size=700)


def test_shards_of_several_parts_and_of_none(decoder, tmp_path):
    saved(tmp_path / "in/a.jsonl.gz", gzip.compress(jsonl(TEXTS)))
    saved(tmp_path / "in/b.jsonl", b"{broken\n" * 100)
    saved(tmp_path / "in/c.jsonl", jsonl(TEXTS[:3]))
    score(decoder, tmp_path / "in", tmp_path / "out", shard_size=300, max_rejects=100)
    assert_losses(tmp_path / "out", decoder, TEXTS + TEXTS[:3])
    dataset = open_dataset(tmp_path / "out")
    assert [dataset.source(i).line for i in range(len(dataset))] == [*range(1, len(TEXTS) + 1), 1, 2, 3]
    assert np.count_nonzero(dataset.parts.shards == 0) > 1 and not list(find_faults(dataset))


def test_a_job_that_stopped_at_bad_input_gives_way_to_the_mended_one(decoder, file, tmp_path):
    for options, message in [({"text_field": "content"}, 'no field "content"'), ({"max_length": 2}, None)]:
        source = file if message else saved(tmp_path / "long.jsonl", jsonl([LONG]))
        with pytest.raises(InputError, match=message or "Every document was dropped"):
            score(decoder, source, tmp_path / "out", **options)
    assert score(decoder, file, tmp_path / "out")["documents"] == len(TEXTS)


def test_large_columns_make_more_parts_and_export_as_fixed_size_lists(encoder, file, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "COLUMN_SIZE", 5 * 4 * tiny.WIDTH)
    embed(encoder, file, tmp_path / "out", keep=("id",))
    assert [part.documents for part in open_dataset(tmp_path / "out").parts] == [5, 5, 5, 5, 3]
    assert documents(tmp_path / "out") == list(map(encoder.encode, TEXTS))
    export(tmp_path / "out", tmp_path / "parquet", "parquet", shuffle=1)
    table = pyarrow.parquet.read_table([*(tmp_path / "parquet").rglob("*.parquet")]).sort_by("id")
    assert table["embedding"].type == pa.list_(pa.float32(), tiny.WIDTH)
    np.testing.assert_allclose(table["embedding"].to_pylist(), embedded(encoder, TEXTS), atol=CLOSE)


def test_what_tokenizing_left_out_stays_on_record(decoder, tmp_path):
    file = saved(tmp_path / "in" / "texts.jsonl", jsonl(TEXTS) + b"{broken\n")
    with pytest.raises(InputError, match="line 24"):
        score(decoder, file, tmp_path / "strict")
    # The output lies among the inputs, and is not taken for one.
    for _ in range(2):
        manifest = score(decoder, tmp_path / "in", out := tmp_path / "in" / "out", max_rejects=1, max_length=200)
        assert (manifest["documents"], manifest["rejected"], manifest["dropped"]) == (22, 1, 1)
        assert json.loads((out / "rejected.jsonl").read_text())["line"] == 24
        assert not list(find_faults(open_dataset(out))) and not list(out.glob(".*"))


def test_a_resume_repeats_no_task_and_the_first_result_stays(decoder, file, tmp_path, monkeypatch):
    first = begin(ScoreDatasetSpec, decoder, file, tmp_path / "out")
    first.shard(0)
    first.advance()
    first.shard(0)
    first.advance()
    assert (first.work.name, first.work.needs) == ("score", "weights") and first.work.tasks > 5
    first.shard(0), first.shard(2)
    with monkeypatch.context() as patch:
        honest = inference.token_losses
        patch.setattr(inference, "token_losses", lambda *arguments: honest(*arguments) + 1)
        first.shard(0)
    # Other hardware would size its tasks otherwise.
    monkeypatch.setattr(tasks, "TASK_COST", 1)
    second = begin(ScoreDatasetSpec, decoder, file, tmp_path / "out")
    assert (second.work.done, second.work.tasks) == ([0, 2], first.work.tasks)
    manifest = second.complete()
    assert_losses(tmp_path / "out", decoder)

    before = contents(tmp_path / "out")
    first.shard(1)
    assert first.advance() == manifest == score(decoder, file, tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_two_fine_tunes_never_mix(decoder, file, tmp_path):
    tuned = ModelTokenizer(tiny.decoder(tmp_path / "tuned.gguf", seed=1))
    tokenize(file, source := tmp_path / "in", decoder)
    steps = begin(ScoreDatasetSpec, decoder, source, tmp_path / "out")
    steps.shard(0)
    steps.advance()
    steps.shard(0)
    stranger = Steps(steps.spec, tuned)
    stranger.work = steps.work
    with pytest.raises(IncompatibleWorkerError, match="is not the model that this job began with"):
        stranger.shard(1)
    with pytest.raises(DatasetError, match="other weights"):
        score(tuned, source, tmp_path / "out")
    steps.complete()
    score(tuned, source, tmp_path / "other")
    with pytest.raises(DatasetError, match='other weights or settings made their column "loss"'):
        open_dataset(tmp_path / "out", tmp_path / "other")
    score(tuned, source, tmp_path / "out", overwrite=True)
    assert_losses(tmp_path / "out", tuned)


def test_a_wrong_request_is_refused_before_anything_is_written(decoder, encoder, file, tmp_path):
    tokenize(file, source := tmp_path / "in", decoder)
    out = tmp_path / "out"
    for step, model, inputs, options, error, message in [
        (score, encoder, file, {}, ModelError, "is an encoder"),
        (embed, decoder, file, {}, ModelError, "Choose one with pooling"),
        (embed, encoder, file, {"context": 4, "prefix": "query: "}, UsageError, "leaves no room"),
        (embed, encoder, file, {"max_length": 9}, UsageError, "give overlong='drop' or"),
        (score, decoder, file, {"context": 4096}, UsageError, "reads at most 2,048"),
        (score, decoder, source, {"keep": ("id",)}, UsageError, "keep is for files"),
        (score, decoder, source, {"add_special": False}, UsageError, "add_special=False is for files"),
        (score, decoder, file, {"column": "Text"}, UsageError, "cannot be called 'Text'"),
        (score, decoder, file, {"keep": ("Loss",)}, UsageError, 'have a column "Loss" already'),
        (embed, encoder, file, {"overlap": 3}, UsageError, "overlap needs overlong='split'"),
        (embed, encoder, file, {"overlong": "split", "context": 9, "overlap": 7}, UsageError, "An overlap of 7"),
        (embed, encoder, file, {"overlong": "split", "column": "chunk"}, UsageError, "writes a column chunk"),
        (embed, encoder, file, {"overlong": "split", "keep": ("chunk",)}, UsageError, "Do not keep that column"),
    ]:
        with pytest.raises(error, match=message):
            step(model, inputs, out, **options)
        assert not out.exists()
    with pytest.raises(DatasetError, match="it was made by `tokenize`"):
        score(decoder, file, source)
    assert not list(source.glob(".*"))
