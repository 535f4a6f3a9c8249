"""Every template that llama.cpp ships: the oracle's masks, the table in the docs, and awkward text."""

import json
import random
from pathlib import Path
from typing import Any

import pytest

from tests.chat_templates import CHATS, HEADER, PAGE, encode, table_row
from tests.support.chats import DATE, TOOLS, assistant, call, result, shown, stand_in, templates, user
from tests.support.mask_oracle import expected_mask
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer import ModelTokenizer

# Where a template's generation prompt disagrees with its own turns, this is still the header.
HEADERS = {
    "deepseek-ai-DeepSeek-V3.2": "</think>",
    "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": "\n<|im_end|><|im_start|>assistant\n",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": "\n<|im_end|><|im_start|>assistant\n",
    "thinkingmachines-Inkling-2-Small": "<|message_model|>",
}
AWKWARD = [
    *"\"'\\\n \té漢😀<>&|[]\u3000\x01",
    "\n\n",
    "\r\n",
    "{{ x }}",
    "%s",
    "^@1@^",
    "\n\nAssistant:",
    "assistant\n",
]


def listed() -> list[str]:
    return PAGE.read_text().partition(HEADER)[2].splitlines(keepends=True)


def mask_of(tokens: Documents, index: int) -> list[int]:
    assert tokens.mask is not None
    return tokens.mask[tokens.offsets[index] : tokens.offsets[index + 1]].tolist()


def test_the_docs_list_each_template_once() -> None:
    assert [row.split(" | ")[0].removeprefix("| ") for row in listed()] == list(templates())


@pytest.mark.slow
@pytest.mark.parametrize("name", templates())
def test_template(name: str, tmp_path: Path) -> None:
    model = stand_in(tmp_path, name)
    tokens = encode(model)
    assert table_row(name, model, tokens) in listed(), "Run `python -m tests.chat_templates`."
    for index, (kind, row) in enumerate(CHATS.items()):
        if index not in tokens.refused:
            expected = expected_mask(model, row, tokens.document(index).tolist(), HEADERS.get(name, ""))
            assert mask_of(tokens, index) == expected, f"{kind}: {shown(model, tokens, index)!r}"
    if 2 not in tokens.refused:
        check_awkward_text(model, with_tools=3 not in tokens.refused)


def check_awkward_text(model: ModelTokenizer, *, with_tools: bool) -> None:
    """Whatever its texts spell, a chat has the control tokens of a harmless one, and only answers are learnt."""
    rng = random.Random(model.chat_templates["default"])
    vocabulary = model.vocabulary
    controls = [text.decode() for text, token in vocabulary.specials.items() if vocabulary.is_control(token)]

    def chat(filler: Any) -> dict[str, Any]:
        # Ω is only in the assistant's texts, and Ж only in the others'.
        asked, said = (lambda: f"Ж{filler()}Ж"), (lambda: f"Ω{filler()}Ω")
        if not with_tools:
            return {"messages": [user(asked()), assistant(said()), user(asked()), assistant(said())]}
        tools = [{**TOOLS[0], "function": {**TOOLS[0]["function"], "description": asked()}}]
        calling = assistant(None, tool_calls=[call(json.dumps({"city": said()}, ensure_ascii=False))])
        return {"messages": [user(asked()), calling, result(asked()), assistant(said())], "tools": tools}

    def awkward() -> str:
        return "".join(rng.choice(controls if rng.random() < 0.1 else AWKWARD) for _ in range(rng.randrange(5)))

    rows = [chat(str), *(chat(awkward) for _ in range(20))]
    tokens = model.chat_encoder(date=DATE).encode(model.engine("llama.cpp"), rows, training=True).tokens

    def skeleton(index: int) -> list[tuple[int, int]]:
        pairs = zip(tokens.document(index).tolist(), mask_of(tokens, index), strict=True)
        return [(token, learnt) for token, learnt in pairs if vocabulary.is_control(token)]

    kept = [index for index in range(len(rows)) if index not in tokens.refused]
    assert kept[0] == 0 and len(kept) > 5, tokens.refused
    for index in kept:
        runs = shown(model, tokens, index).replace("»", "«").split("«")
        assert "Ω" not in "".join(runs[::2]) and "Ж" not in "".join(runs[1::2]), runs
        assert skeleton(index) == skeleton(0), runs
