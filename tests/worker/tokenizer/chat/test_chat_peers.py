"""SmolLM2's chats beside llama-server, transformers and TRL."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import pytest

from tests.support.chats import DATE, TOOLS, assistant, call, marked, result, shown, templates, user
from tests.support.llama_server import llama_server
from tests.support.models import SMOLLM2, original, smollm2
from tests.support.trainers import llama_factory_demos, sft_trainer
from tokenmill import Chat
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer import ModelTokenizer

pytestmark = pytest.mark.extended

SYSTEM = {"role": "system", "content": "Answer in French."}
PLAIN = [
    [user("Hi"), assistant("Hello!")],
    [SYSTEM, user("What is 12 × 34?"), assistant("408."), user("And 東京?"), assistant("Une ville 🗼")],
    [user("  padded \n"), assistant("\n\n  def f():\n\treturn 1\n"), user(""), assistant("?")],
]
WITH_TOOLS = [
    [user("Oslo?"), assistant("", tool_calls=[call({"city": "Oslo"})]), result("cold"), assistant("Cold.")],
    [SYSTEM, user("Köln?"), assistant("Wait.", tool_calls=[call('{"city":"Köln"}')])],
    [
        *(user("Hi"), assistant("Hello", reasoning_content="Greet."), user("Both?")),
        assistant("", reasoning_content="Two calls.", tool_calls=[call({"city": 'a "b"\n'}, "a"), call({}, "b")]),
        *(result('{"t": 1}', "a"), result("<b>2</b>", "b"), assistant("<think>\nSum.\n</think>\n\n3")),
    ],
]


@pytest.fixture(scope="module")
def model() -> ModelTokenizer:
    return ModelTokenizer(str(smollm2()))


@pytest.fixture(scope="module")
def tokenizer() -> Any:
    # `AutoTokenizer` leaves out the step of tokenizer.json that splits digits, which llama.cpp has.
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(original(SMOLLM2))


@pytest.fixture(scope="module")
def server() -> Iterator[httpx.Client]:
    # Without the last flag, a final assistant message is taken for the start of an answer.
    with llama_server(smollm2(), "--jinja", "--no-prefill-assistant") as client:
        yield client


def encode(model: ModelTokenizer, chat: Any, *, training: bool, template: str | None = None) -> Documents:
    tokens = model.chat_encoder(template=template, date=DATE).encode(model.engine(), [chat], training=training).tokens
    assert not tokens.refused
    return tokens


PARTS = [user([{"type": "text", "text": "One"}, {"type": "text", "text": "two"}]), assistant("Three")]


@pytest.mark.parametrize("prompt", [False, True])
@pytest.mark.parametrize("messages", [*PLAIN, PARTS, [{**SYSTEM, "role": "developer"}, *PLAIN[0]]])
def test_ids_equal_llama_servers(
    model: ModelTokenizer, server: httpx.Client, messages: list[Any], prompt: bool
) -> None:
    messages = messages[:-1] if prompt else messages
    text = server.post("/apply-template", json={"messages": messages, "add_generation_prompt": prompt}).json()["prompt"]
    expected = server.post("/tokenize", json={"content": text, "add_special": True}).json()["tokens"]
    assert encode(model, Chat(messages, add_generation_prompt=prompt), training=not prompt).ids.tolist() == expected


@pytest.mark.parametrize("messages", PLAIN)
def test_masks_equal_transformers(model: ModelTokenizer, tokenizer: Any, messages: list[Any]) -> None:
    expected = tokenizer.apply_chat_template(
        messages, chat_template=marked(tokenizer.chat_template), return_dict=True, return_assistant_tokens_mask=True
    )
    assert expected["input_ids"] == tokenizer.apply_chat_template(messages, return_dict=False)
    tokens = encode(model, {"messages": messages}, training=True)
    assert tokens.ids.tolist() == expected["input_ids"]
    assert tokens.mask is not None and tokens.mask.tolist() == expected["assistant_masks"]


@pytest.mark.parametrize("messages", WITH_TOOLS)
def test_qwen_3_tool_calls_render_as_in_transformers(
    model: ModelTokenizer, tokenizer: Any, messages: list[Any]
) -> None:
    source = templates()["Qwen-Qwen3-0.6B"]
    tokens = encode(model, {"messages": messages, "tools": json.dumps(TOOLS)}, training=True, template=source)
    text = tokenizer.apply_chat_template(messages, tools=TOOLS, chat_template=source, tokenize=False)
    assert shown(model, tokens).replace("«", "").replace("»", "") == text
    expected = tokenizer.apply_chat_template(
        messages, tools=TOOLS, chat_template=marked(source), return_dict=True, return_assistant_tokens_mask=True
    )
    assert tokens.ids.tolist() == expected["input_ids"]
    assert tokens.mask is not None and tokens.mask.tolist() == expected["assistant_masks"]


@pytest.mark.parametrize("plain", [False, True])
def test_labels_of_completions_equal_trls(model: ModelTokenizer, tokenizer: Any, tmp_path: Path, plain: bool) -> None:
    from datasets import Dataset
    from trl import SFTConfig

    demos = json.loads((llama_factory_demos() / "kto_en_demo.json").read_text())
    chats = [*PLAIN[:2], *(row["messages"] for row in demos)]
    rows: list[dict[str, Any]] = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats]
    if plain:
        rows = [{"prompt": f"Q: {chat[-2]['content']}\nA:", "completion": f" {chat[-1]['content']}"} for chat in chats]
        rows += [{"prompt": "The sky is ", "completion": "blue."}, {"prompt": "Say", "completion": " it<|im_end|>"}]
    config = SFTConfig(output_dir=str(tmp_path), max_length=None, use_cpu=True, bf16=False)
    theirs = sft_trainer(config, Dataset.from_list(rows), tokenizer).train_dataset
    ours = model.chat_encoder(date=DATE).encode(model.engine(), rows, training=True).tokens
    assert ours.mask is not None and len(ours) == len(theirs) > 300
    for index, expected in enumerate(theirs):
        document = ours.slice(index, index + 1)
        assert document.ids.tolist() == expected["input_ids"]
        labels = [token if learnt else -100 for token, learnt in zip(expected["input_ids"], document.mask, strict=True)]
        newline = tokenizer.encode("\n")
        assert expected["labels"] == (labels if plain else labels[:-1] + newline)
