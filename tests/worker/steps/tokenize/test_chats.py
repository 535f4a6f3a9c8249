"""`tokenmill tokenize --chat`, and chats sent through a client, as a user runs them."""

import csv
import json
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.chats import CHATML, TOOLS, assistant, call, chat_model, result, templates, user
from tests.support.cli import Run, tokenmill
from tests.support.datasets import begin, jsonl, saved
from tests.support.fleet import arrays
from tokenmill import Chat, Client, open_dataset
from tokenmill.errors import InputError, ModelError, UsageError

BOS, END_OF_TURN = 128000, 128009
CALLING = [user("Oslo?"), assistant(None, tool_calls=[call('{"city": "Oslo"}')]), result("cold"), assistant("Cold.")]
ROWS = [{"messages": [user(f"{n} + 1? <|eot_id|>"), assistant(f"{n + 1} é")], "tools": None} for n in range(200)]
ROWS.append({"messages": CALLING, "tools": json.dumps(TOOLS)})


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> str:
    """Llama 3.2's template writes BOS and prints the date."""
    template = templates()["meta-llama-Llama-3.2-3B-Instruct"]
    return chat_model(tmp_path_factory.mktemp("model"), "llama-bpe", template).location


def tokenize(model: str, folder: Path, *flags: object, rows: Any = ROWS, out: str = "out", **options: Any) -> Run:
    path = folder / "chats.jsonl"
    if not path.exists():
        path.write_bytes(jsonl(rows))
    return tokenmill("tokenize", path, "--chat", "--model", model, "--out", folder / out, *flags, **options)


def documents(out: Path) -> list[tuple[list[int], list[int]]]:
    dataset = open_dataset(out)
    return [(dataset[index].tolist(), dataset.mask(index).tolist()) for index in range(len(dataset))]


def learnt(out: Path, index: int) -> bytes:
    dataset = open_dataset(out)
    return b"".join(piece for piece, flag in zip(dataset.pieces(index), dataset.mask(index), strict=True) if flag)


def test_engines_formats_and_the_client_agree(model: str, tmp_path: Path) -> None:
    tokenize(model, tmp_path, "--audit", 1, "--engine", "native")
    expected = documents(tmp_path / "out")
    assert all(ids.count(BOS) == 1 and ids.count(END_OF_TURN) == 3 for ids, _ in expected[:200])
    assert learnt(tmp_path / "out", 7) == "8 é<|eot_id|>".encode()
    assert learnt(tmp_path / "out", 200) == (
        b'{"name": "get_weather", "parameters": {"city": "Oslo"}}<|eot_id|>Cold.<|eot_id|>'
    )

    tokenize(model, tmp_path, "--engine", "llama.cpp", out="slow")
    assert arrays(tmp_path / "slow") == arrays(tmp_path / "out")

    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "chats.parquet")
    tokenmill("tokenize", tmp_path / "chats.parquet", "--chat", "--model", model, "--out", tmp_path / "columns")
    assert documents(tmp_path / "columns") == expected

    chats = [Chat(ROWS[0]["messages"]), Chat(CALLING, tools=TOOLS)]
    with Client(workers=1) as client:
        tokens = client.tokenize(chats, model=model).result()
        assert [(tokens[i].tolist(), tokens.mask(i).tolist()) for i in (0, 1)] == [expected[0], expected[200]]
        assert client.count(chats, model=model) == [len(tokens[0]), len(tokens[1])]


def test_a_resume_on_another_day_keeps_the_date(model: str, tmp_path: Path) -> None:
    # These two time zones never share a date.
    first, second = {"TZ": "WEST+12"}, {"TZ": "EAST-14"}
    before = datetime.now(timezone(timedelta(hours=-12)))
    tokenize(model, tmp_path, "--shard-size", "8KB", env=first)
    days = {f"{day:%d %b %Y}" for day in (before, datetime.now(before.tzinfo))}
    out = tmp_path / "out"
    text = b"".join(open_dataset(out).pieces(200)).decode()
    assert any(f"Today Date: {day}\n" in text for day in days)

    expected = arrays(out)
    lost = [out / "manifest.json", *out.glob("shards/*-000001-*")]
    assert len(lost) > 3
    for path in lost:
        path.unlink()
    tokenize(model, tmp_path, "--shard-size", "8KB", env=second)
    assert arrays(out) == expected

    tokenize(model, tmp_path, "--shard-size", "8KB", out="later", env=second)
    assert documents(tmp_path / "later") != documents(out)


def test_rejects_and_long_chats_are_counted(model: str, tmp_path: Path) -> None:
    long = "word " * 200
    chats = [[user("a"), assistant("b")], [user("a")], [user("a"), assistant(long)], [user(long), assistant("b")]]
    rows = [{"messages": messages} for messages in chats]
    failed = tokenize(model, tmp_path, rows=rows, code=1)
    assert "chats.jsonl, line 2: the chat has no assistant message" in failed.stderr

    flags = ("--json", "--max-rejects", 2, "--max-length", 100, "--overlong")
    manifest = json.loads(tokenize(model, tmp_path, *flags, "drop", out="drop").stdout)
    assert [manifest[key] for key in ("documents", "rejected", "dropped", "truncated")] == [1, 1, 2, 0]

    manifest = json.loads(tokenize(model, tmp_path, *flags, "truncate", out="cut").stdout)
    assert [manifest[key] for key in ("documents", "rejected", "dropped", "truncated")] == [2, 1, 1, 1]
    assert [(len(ids) <= 100, any(mask)) for ids, mask in documents(tmp_path / "cut")] == [(True, True)] * 2
    rejects = [json.loads(line) for line in (tmp_path / "cut" / "rejected.jsonl").read_text().splitlines()]
    assert [reject["line"] for reject in rejects] == [2]


def test_each_shape_learns_its_answer_and_the_summary_names_it(model: str, tmp_path: Path) -> None:
    asked = [user("Hi"), assistant("Hello."), user("2+2?")]
    rows = [
        {"instruction": "Add these.", "input": "2 and 2", "output": "Four."},
        {"prompt": asked, "completion": [assistant("Four.")], "label": True},
        {"prompt": asked, "completion": [assistant("Five.")], "label": False},
        {"messages": [user("word " * 200), assistant("Four.")]},
        {"conversations": asked, "chosen": assistant("Four."), "rejected": assistant("Five.")},
        {"prompt": "2+2?\n", "completion": "Four."},
    ]
    flags = ("--max-length", 100, "--overlong", "truncate")
    failed = tokenize(model, tmp_path, *flags, rows=rows, code=1)
    assert "line 5: the row has a chosen and a rejected answer. Give --answer chosen" in failed.stderr

    summary = " ".join(tokenize(model, tmp_path, *flags, "--answer", "chosen").stdout.split())
    assert [learnt(tmp_path / "out", index) for index in range(3)] == [b"Four.<|eot_id|>"] * 3
    assert learnt(tmp_path / "out", 3) == b"Four.<|end_of_text|>"
    assert "1 as Alpaca, 2 as prompt and completion, 1 as preference; 1 as plain text, with no template" in summary
    assert "dropped 1 row labelled false dropped 1 chat that --max-length left with nothing to learn" in summary
    assert "over --max-length" not in summary

    changed = tokenize(model, tmp_path, *flags, "--answer", "rejected", code=1)
    assert "--answer was 'chosen'" in changed.stderr


def test_a_client_names_the_field_and_the_answer(model: str, tmp_path: Path) -> None:
    row = {"talk": json.dumps([user("2+2?")]), "chosen": "Four.", "rejected": "Five."}
    with open(tmp_path / "pairs.csv", "w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    options = {"model": model, "out": tmp_path / "out", "messages_field": "talk", "answer": "rejected"}
    with Client(workers=1) as client:
        with pytest.raises(UsageError, match="answer needs chat=True"):
            client.tokenize_dataset([tmp_path / "pairs.csv"], **options).result()
        assert client.tokenize_dataset([tmp_path / "pairs.csv"], chat=True, **options).result()["shape_preference"] == 1
    assert learnt(tmp_path / "out", 0) == b"Five.<|eot_id|>"


def test_a_template_file_and_its_variables(model: str, tmp_path: Path) -> None:
    template = tmp_path / "template.jinja"
    source = "{{ mood }}\n{% for m in messages %}\n{{ m.role }}: {{ m.content }}<|eot_id|>\n{% endfor %}\n"
    template.write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    rows = [{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}]
    tokenize(model, tmp_path, "--chat-template", template, "--template-var", 'mood="calm"', rows=rows)
    text = b"".join(open_dataset(tmp_path / "out").pieces(0))
    assert text == b"<|begin_of_text|>calm\nuser: Hi<|eot_id|>\nassistant: Hello<|eot_id|>\n"
    assert learnt(tmp_path / "out", 0) == b" Hello<|eot_id|>"

    template.write_text("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")
    runaway = tokenize(model, tmp_path, "--chat-template", template, out="never", code=2)
    assert "does not finish within the limit of 100,000 steps" in runaway.stderr


def test_another_vocabularys_template_is_refused_before_any_work(model: str, tmp_path: Path) -> None:
    (template := tmp_path / "template.jinja").write_text(CHATML)
    refused = tokenize(model, tmp_path, "--chat-template", template, "--max-rejects", 1000, code=1)
    assert "ends a turn with '<|im_end|>', which is no token of this vocabulary" in refused.stderr
    assert not (tmp_path / "out").exists()


def test_a_models_own_foreign_template_fails_only_chats_and_leaves_the_folder_free(tmp_path: Path) -> None:
    model = chat_model(tmp_path, "gpt-2", CHATML)
    plain = saved(tmp_path / "plain.jsonl", jsonl([{"prompt": "Sky:", "completion": " blue"}]))
    assert begin(plain, tmp_path / "plain", model, chat=True).complete()["documents"] == 1
    chats = saved(tmp_path / "chats.jsonl", jsonl(ROWS[:1]))
    with pytest.raises(ModelError, match="no token of this vocabulary"):
        begin(chats, tmp_path / "out", model, chat=True, max_rejects=9).complete()
    mended = CHATML.replace("<|im_end|>", "{{ eos_token }}")
    begin(chats, tmp_path / "out", model, chat=True, chat_template=mended).complete()
    assert learnt(tmp_path / "out", 0) == "1 é<|endoftext|>".encode()


def test_a_client_counts_a_chat_that_it_cannot_mask(model: str) -> None:
    options = {"model": model, "chat_template": "{% for m in messages %}{{ m.content }} {% endfor %}"}
    chat = Chat([user("Hi"), assistant("Hello")])
    with Client(workers=1) as client:
        assert client.count([chat], **options) == client.count(["Hi Hello "], model=model)
        with pytest.raises(InputError, match="Document 1: message 2 cannot be masked"):
            client.tokenize(["text", chat], **options).result()
