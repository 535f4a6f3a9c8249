"""`strip`, beside its slow twin and on pages whose right result is plain to see."""

import json
from pathlib import Path

import pytest

from tests.support import stripping
from tests.support import tiny_models as tiny
from tests.support.cli import tokenmill
from tests.support.datasets import Steps, chat_row, contents, derive, documents, jsonl, saved, tokenize
from tests.support.reference import shipped_model
from tests.support.words import units
from tokenmill import Client, Trusted, open_dataset
from tokenmill.dataset.verify import find_faults
from tokenmill.errors import AuditError, DatasetError, IncompatibleWorkerError, InputError, ModelError, UsageError
from tokenmill.jobs import MixSpec, ScoreDatasetSpec, StripSpec
from tokenmill_worker.documents import record_keys
from tokenmill_worker.steps import strip as module
from tokenmill_worker.store.reading import read_part
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines import audit
from tools.llama_source import vocabulary

pytestmark = pytest.mark.slow

MENU, FOOTER = "Home\nAbout us\n\nContact", "Privacy | Terms\n© 2024 The Mill. All rights reserved."
# They make these lines repeated, for `repeats=3`.
OTHERS = [f"{MENU}\nPage {n} is here.\nAdvertisement\nUnited States.\nthe end.\n}}\n{FOOTER}" for n in range(3)]


def made(folder: Path, texts: list[str], model: str = "gpt-2", **options) -> Path:
    tokenize(saved(folder.with_suffix(".jsonl"), jsonl(texts)), folder, model, **options)
    return folder


def begin(sources: list[Path], out: Path | str, model: str = "gpt-2", /, **options) -> Steps:
    return Steps(StripSpec(sources=tuple(map(str, sources)), out=str(out), **options), shipped_model(model)).begin()


def strip(source: Path, out: Path | str, model: str = "gpt-2", /, **options) -> dict:
    return begin([source], out, model, **options).complete()


def texts_of(folder: Path | str) -> list[str]:
    dataset = open_dataset(folder)
    return [dataset.text(index) for index in range(len(dataset))]


CASES = {
    f"{MENU}\nThe mill is old.\n{FOOTER}\n": "The mill is old.",
    "\n  HOME \r\nabout   US\r\n\r\n  Case and spacing.\r\n\r\nContact\r\n": "  Case and spacing.",
    "One.\n\nAdvertisement\nHome\n\nTwo.\n": "One.\n\nTwo.\n",
    "Three.\nAdvertisement\nFour.": None,
    "Five.\nHome\n\nContact\nSix.": None,
    "Posted by Ann\nHome\nContact": "Posted by Ann",
    "She moved to the\nUnited States.\nHome": "She moved to the\nUnited States.",
    "It was read to\n\nthe end.\n\nThen we slept.": None,
    "They went north,\nHome": None,
    "int main() {\n  return 0;\n}": None,
    "Home!\nOther signs make another line.": None,
    "": None,
    "\n \n": None,
}


def test_only_menus_footers_and_whole_paragraphs_go(tmp_path):
    strip(made(tmp_path / "in", [*CASES, *OTHERS]), tmp_path / "out", repeats=3)
    expected = [text if left is None else left for text, left in CASES.items()]
    assert texts_of(tmp_path / "out")[: len(CASES)] == expected
    assert stripping.strip([*CASES, *OTHERS], 3)[: len(CASES)] == expected


def test_copies_count_once_and_a_part_that_loses_nothing_is_linked(tmp_path):
    page = "A title\nIts own text."
    texts = [page, page, page.upper(), page.replace(" own", "\nown"), "A title\nA title\nAnother page."]
    step = strip(made(tmp_path / "in", texts), tmp_path / "out", repeats=3)["steps"][-1]
    assert (texts_of(tmp_path / "out"), step["changed"], step["commonest"]) == (texts, 0, [])
    [old], [new] = (list((tmp_path / name).glob("shards/*.tokens.npy")) for name in ("in", "out"))
    assert old.samefile(new)
    assert strip(tmp_path / "in", tmp_path / "two", repeats=2)["steps"][-1]["changed"] == 5


@pytest.mark.parametrize(
    ("seed", "model", "options"),
    [
        (0, "gpt-2", {"append_eos": True}),
        (1, "llama-spm", {}),
        (2, "llama-spm", {"add_special": False, "append_eos": True}),
        (3, "bert-bge", {}),
    ],
)
def test_it_agrees_with_its_twin_however_the_work_is_parted(tmp_path, monkeypatch, seed, model, options):
    texts, repeats = stripping.pages(300, seed=seed), 2 + seed
    source = made(tmp_path / "in", texts, model, keep=("id",), shard_size=9000, **options)
    manifest = strip(source, tmp_path / "out", model, repeats=repeats)

    left = stripping.strip(texts, repeats)
    stays = [index for index, text in enumerate(left) if text is not None]
    dataset, direct = (
        open_dataset(tmp_path / "out"),
        made(tmp_path / "direct", [left[i] for i in stays], model, **options),
    )
    assert texts_of(tmp_path / "out") == [left[index] for index in stays]
    assert documents(tmp_path / "out") == documents(direct)
    assert dataset.column("id").tolist() == [dataset.source(i).line - 1 for i in range(len(dataset))] == stays
    assert [gone.source.line - 1 for gone in dataset.removed()] == sorted({*range(300)} - {*stays}) != []
    assert not list(find_faults(dataset))

    counts, step = stripping.count_documents(texts), manifest["steps"][-1]
    repeated = {line for line, count in counts.items() if count >= repeats}
    gone = [text.split("\n")[at] for text in texts for at in stripping.gone_lines(text.split("\n"), repeated)]
    firsts = {key: next(line for line in gone if tuple(units(line)) == key) for key in map(tuple, map(units, gone))}
    commonest = sorted(firsts, key=lambda key: -counts[key])[:10]
    assert step["commonest"] == [{"text": firsts[key].strip(), "documents": counts[key]} for key in commonest]
    assert step["stripped"] == {"lines": len(gone), "tokens": open_dataset(source).manifest["tokens"] - step["tokens"]}
    assert step["changed"] == sum(left[index] != texts[index] for index in stays)

    for name, size in {"BLOCK_TOKENS": 900, "BUCKET_ROWS": 200, "BATCH_TOKENS": 500}.items():
        monkeypatch.setattr(module, name, size)
    strip(source, tmp_path / "parted", model, repeats=repeats)
    assert contents(tmp_path / "parted", ".npy", "manifest.json") == contents(tmp_path / "out", ".npy", "manifest.json")


def test_lines_are_counted_across_datasets_and_past_a_long_document(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "BLOCK_TOKENS", 100)
    long = "Long. " * 300
    sources = [made(tmp_path / str(n), [f"Home\n{long}{n}", ""]) for n in range(3)]
    begin(sources, tmp_path / "out", repeats=3).complete()
    assert texts_of(tmp_path / "out") == [text for n in range(3) for text in (f"{long}{n}", "")]


def test_a_changed_document_keeps_its_side_of_a_split(tmp_path):
    source = made(tmp_path / "in", [f"{MENU}\nPage {n}." for n in range(40)], "llama-spm")
    strip(source, tmp_path / "out", "llama-spm")
    before, after = (record_keys(read_part(open_dataset(each).parts[0]), 1, 0) for each in (source, tmp_path / "out"))
    assert before.tolist() == after.tolist() and texts_of(tmp_path / "out")[0] == "Page 0."


def test_control_tokens_stay_tokens_and_their_spellings_stay_text(tmp_path):
    texts = [[f"Home\n{kind} {n}</s> ends." for n in range(2)] for kind in ("Parsed", "Plain")]
    parsed = made(tmp_path / "parsed", texts[0], "llama-spm", parse_special=True)
    derive(MixSpec, [made(tmp_path / "plain", texts[1], "llama-spm"), parsed], tmp_path / "mixed", weights=(1, 1))
    strip(tmp_path / "mixed", tmp_path / "out", "llama-spm", repeats=2)
    left = [text.removeprefix("Home\n") for text in texts_of(tmp_path / "mixed")]
    encode = shipped_model("llama-spm").encode
    assert documents(tmp_path / "out") == [encode(text, parse_special="Parsed" in text) for text in left]
    assert {"Parsed" in text for text in left} == {True, False}


@pytest.mark.parametrize("parse_special", [False, True])
@pytest.mark.parametrize("length", [{}, {"max_length": 12, "overlong": "truncate"}])
def test_the_unknown_token_does_not_hide_whether_control_tokens_were_parsed(tmp_path, parse_special, length):
    texts = ["Home\n🦙 [UNK] a", "Home\n🦙 b", "Home\n[SEP]🦙 " + "tokenizers " * 9]
    source = made(tmp_path / "in", texts, "bert-bge", parse_special=parse_special, **length)
    strip(source, tmp_path / "out", "bert-bge", repeats=3)
    left = [text.removeprefix("Home\n") for text in texts_of(source)]
    encode = shipped_model("bert-bge").encode
    assert documents(tmp_path / "out") == [encode(text, parse_special=parse_special) for text in left]


def test_a_users_text_beside_a_trusted_token_never_becomes_one(tmp_path):
    mixed = [[f"Home\nPage {n} spells <s> ", Trusted("<s>")] for n in range(2)]
    with Client(workers=1) as client:
        client.tokenize(mixed, model=vocabulary("llama-spm"), out=tmp_path / "in").result(120)
    with pytest.raises(InputError, match="line 1: its ids have some control tokens as tokens and others as text"):
        strip(tmp_path / "in", tmp_path / "out", "llama-spm", repeats=2)


def test_a_job_that_is_stopped_in_any_phase_resumes_to_the_same_bytes(tmp_path, out):
    source = made(tmp_path / "in", stripping.pages(80), shard_size=3000)
    strip(source, tmp_path / "calm", repeats=3)
    phases, result = [], None
    while result is None:
        steps = begin([source], out, repeats=3)
        phases.append(steps.work.name)
        left = [index for index in range(steps.work.tasks) if index not in steps.work.done]
        for index in left[:2] * 2:
            steps.shard(index)
        result = steps.advance() if len(left) <= 2 else None
    assert list(dict.fromkeys(phases)) == ["hash", "copies", "count", "total", "write"]
    assert contents(out, ".npy", "manifest.json") == contents(tmp_path / "calm", ".npy", "manifest.json")


def test_a_part_that_was_lost_is_written_again(tmp_path):
    manifest = strip(made(tmp_path / "in", stripping.pages(80), shard_size=3000), tmp_path / "out", repeats=3)
    min((tmp_path / "out").glob("shards/*-000.json")).unlink()
    assert strip(tmp_path / "in", tmp_path / "out", repeats=3) == manifest


def test_a_failed_audit_voids_the_parts_and_the_library_writes_them_again(tmp_path, monkeypatch):
    source = made(tmp_path / "in", stripping.pages(80), shard_size=3000)
    strip(source, tmp_path / "calm", repeats=3)

    def fail(*arguments):
        raise audit.MismatchError(0, "other ids", "llama.cpp")

    monkeypatch.setattr(audit.Audited, "_check_sample", fail)
    with pytest.raises(AuditError, match=r"in\.jsonl, line \d+: the audit failed: other ids"):
        strip(source, tmp_path / "out", repeats=3)
    monkeypatch.undo()
    with pytest.raises(AuditError, match="other ids"):
        strip(source, tmp_path / "out", repeats=3)
    strip(source, tmp_path / "out", repeats=3, engine="llama.cpp")
    assert contents(tmp_path / "out", ".npy") == contents(tmp_path / "calm", ".npy")


def test_what_would_go_stale_is_refused_before_any_work(tmp_path):
    model = ModelTokenizer(tiny.decoder(tmp_path / "m.gguf"))
    tokenize(saved(tmp_path / "chats.jsonl", jsonl([chat_row("a", "b")])), tmp_path / "chats", model, chat=True)
    made(tmp_path / "chunks", OTHERS, model, max_length=20, overlong="split")
    text = made(tmp_path / "text", OTHERS, model)
    Steps(
        ScoreDatasetSpec(inputs=(str(text),), model=model.location, out=str(tmp_path / "scored")), model
    ).begin().complete()
    for name, error, message in [
        ("chats", DatasetError, "holds chats"),
        ("chunks", DatasetError, "holds chunks"),
        ("scored", DatasetError, 'has the column "loss"'),
        ("text", ModelError, "gives other ids"),
    ]:
        with pytest.raises(error, match=message):
            strip(tmp_path / name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_worker_with_another_model_hands_its_task_back(tmp_path):
    steps = begin([made(tmp_path / "in", OTHERS)], tmp_path / "out", repeats=3)
    steps.model = shipped_model("llama-spm")
    with pytest.raises(IncompatibleWorkerError, match="fingerprint"):
        steps.complete()


def test_a_job_that_would_leave_nothing_fails(tmp_path):
    with pytest.raises(DatasetError, match="would leave no document"):
        strip(made(tmp_path / "in", ["Home\nBack", "Back\nHome"]), tmp_path / "out", repeats=2)


def test_the_command_finds_the_model_and_says_what_went(tmp_path):
    source = made(tmp_path / "in", [f"Home \x1b[2J\nPage {n}." for n in range(10)] + ["Home \x1b[2J"])
    run = tokenmill("strip", source, "--out", tmp_path / "out", "--json")
    manifest = json.loads(run.stdout)
    share = 1 - manifest["tokens"] / open_dataset(source).manifest["tokens"]
    for line in (
        f"{share:.1%} of the tokens, in 11 of 21 lines",
        r"in 11 documents: Home \x1b[2J",
        "only repeated lines",
    ):
        assert line in run.stderr


def test_a_model_that_has_moved_or_had_overrides_is_named(tmp_path):
    path, overrides = tmp_path / "model.gguf", {"tokenizer.ggml.pre": "llama-bpe"}
    path.symlink_to(vocabulary("gpt-2"))
    source = made(
        tmp_path / "in", [f"Home\n1234567{n}" for n in range(10)], ModelTokenizer(str(path)), overrides=overrides
    )
    path.unlink()
    with Client(workers=1) as client:
        with pytest.raises(UsageError, match="nowhere is not a finished dataset"):
            client.strip(tmp_path / "nowhere", out=tmp_path / "out")
        with pytest.raises(ModelError, match=r"model\.gguf.* Name the model of .* with model\."):
            client.strip(source, out=tmp_path / "out").result(120)
        with pytest.raises(ModelError, match="Give the model and the overrides"):
            client.strip(source, out=tmp_path / "out", model=vocabulary("gpt-2")).result(120)
        client.strip(source, out=tmp_path / "out", model=vocabulary("gpt-2"), overrides=overrides).result(120)
    assert documents(tmp_path / "out")[0] == ModelTokenizer(vocabulary("gpt-2"), overrides=overrides).encode("12345670")


def test_a_fleet_writes_the_same_bytes(fleet, tmp_path):
    file = saved(tmp_path / "in.jsonl", jsonl(stripping.pages(200)))
    with Client(fleet.url) as client:
        client.tokenize_dataset(file, model="llama3", out=tmp_path / "in", shard_size=5000).result(120)
        client.strip(tmp_path / "in", out=tmp_path / "fleet").result(120)
    strip(tmp_path / "in", tmp_path / "alone", "llama-bpe")
    assert contents(tmp_path / "fleet/shards") == contents(tmp_path / "alone/shards")
    assert contents(tmp_path / "fleet", "manifest.json") == contents(tmp_path / "alone", "manifest.json")
