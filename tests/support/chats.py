"""Chats, llama.cpp's templates, and stand-in vocabularies for them."""

import json
import re
from datetime import datetime
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenmill import gguf
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import llama_source, vocabulary

DATE = "2025-03-04"
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "The weather.", "parameters": _CITY}}]

# Ends of turn that llama.cpp learns from a GGUF's keys, not from their spelling. Model-labelled.
_NAMED_ENDS = (
    *("<|assistant_end|>", "<seed:eos>", "<|END_OF_TURN_TOKEN|>", "<|message_sep|>", "<|end_of_msg|>", "<sep>"),
    *("<end_of_sentence>", "<SPECIAL_12>", "<|role_end|>", "</assistant>", "<｜hy_eos:opensource｜>"),
    "<|content_model_end_sampling|>",
)
_TAG = re.compile(r"""<\|"\|>|</?[^<>\s"'{}\\=]{2,40}>|\[/?[A-Z_]{4,}\]|\[e~\[|\]~!?b[\[\]]""")


def user(text: Any) -> dict[str, Any]:
    return {"role": "user", "content": text}


def assistant(text: Any, **fields: Any) -> dict[str, Any]:
    return {"role": "assistant", "content": text, **fields}


def call(arguments: Any, identity: str = "call12345") -> dict[str, Any]:
    return {"id": identity, "type": "function", "function": {"name": "get_weather", "arguments": arguments}}


def result(text: Any, identity: str = "call12345") -> dict[str, Any]:
    return {"role": "tool", "content": text, "tool_call_id": identity, "name": "get_weather"}


@cache
def templates() -> dict[str, str]:
    paths = sorted((llama_source() / "models" / "templates").glob("*.jinja"), key=lambda path: path.name.lower())
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


def marked(source: str) -> str:
    """SmolLM2's or Qwen 3's template, with the `{% generation %}` marks that transformers needs for a mask."""
    if "<think>" in source:
        edits = {
            """== "assistant" %}""": """== "assistant" %}{{- '<|im_start|>assistant\\n' }}{%- generation %}""",
            """'<|im_start|>' + message.role + '\\n<think>""": "'<think>",
            """'<|im_start|>' + message.role + '\\n' + content""": "content",
            """\\n' }}\n    {%- elif message.role == "tool\"""": (
                """' }}{%- endgeneration %}{{- '\\n' }}{%- elif message.role == "tool\""""
            ),
        }
    else:
        turn = "message['content'] + '<|im_end|>'"
        edits = {
            f" + {turn} + ": " }}{% if message['role'] == 'assistant' %}{% generation %}{{ TURN }}{% endgeneration %}"
            "{% else %}{{ TURN }}{% endif %}{{ ".replace("TURN", turn)
        }
    for old, new in edits.items():
        assert old in source, old
        source = source.replace(old, new)
    return source


def chat_model(folder: Path, name: str, template: str, **additions: Any) -> ModelTokenizer:
    """A shipped vocabulary with a template, and with tokens or keys added as `write_vocabulary` takes them."""
    changes = {"tokenizer.chat_template": template, **additions.pop("changes", {})}
    gguf.write_vocabulary(gguf.read_metadata(vocabulary(name)), folder / f"{name}.gguf", changes=changes, **additions)
    return ModelTokenizer(str(folder / f"{name}.gguf"))


def stand_in(folder: Path, name: str) -> ModelTokenizer:
    """A model for a shipped template: single bytes, and a special token for each tag that the template writes."""
    source = templates()[name]
    sample = plain_render(source, [user("a"), assistant("b"), user("c")], TOOLS) or ""
    # llama.cpp tells Solar's vocabulary by a token that its template never writes.
    tags = sorted({*_TAG.findall(source + sample), "<|flush|>"} - {"<s>", "</s>"})
    tokens = [*gguf.read_metadata(vocabulary("gpt-2")).head("tokenizer.ggml.tokens", 256), "ĊĊ", "<s>", "</s>", *tags]
    kinds = [1] * 257 + [4 if re.fullmatch("</?(think|tool_call|tool_response)>", it) else 3 for it in tokens[257:]]
    ends = {"eot": next((tag for tag in _NAMED_ENDS if tag in tags), None)}
    if name.startswith("GLM"):
        ends = {"eot": "<|user|>", "eom": "<|observation|>"}
    elif "rwkv" in name:
        ends = {"eot": "ĊĊ"}
    ids = {
        f"{role}_token_id": tokens.index(text) for role, text in {"bos": "<s>", "eos": "</s>", **ends}.items() if text
    }
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "token_type": kinds, "merges": ["Ċ Ċ"], **ids}
    types = {"tokens": "array[string]", "merges": "array[string]", "token_type": "array[int32]"}
    types |= dict.fromkeys(ids, "uint32")
    values = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    values |= {"general.architecture": "llama", "tokenizer.chat_template": source}
    path = folder / f"{name}.gguf"
    gguf.write_gguf(path, values, {key: types.get(key.rpartition(".")[2], "string") for key in values})
    return ModelTokenizer(str(path))


def shown(model: ModelTokenizer, tokens: Documents, index: int = 0) -> str:
    """A document's pieces, with each masked-in run between « and »."""
    assert tokens.mask is not None and index not in tokens.refused, tokens.refused
    mask = tokens.mask[int(tokens.offsets[index]) : int(tokens.offsets[index + 1])].tolist()
    runs = groupby(zip(tokens.document(index).tolist(), mask, strict=True), key=lambda pair: pair[1])
    texts = [(learnt, b"".join(model.vocabulary.piece(token) for token, _ in run).decode()) for learnt, run in runs]
    return "".join(f"«{text}»" if learnt else text for learnt, text in texts)


@cache
def _compiled(source: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.add_extension("jinja2.ext.loopcontrols")
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals |= {"strftime_now": datetime.fromisoformat(DATE).strftime, "documents": None}
    unmarked = re.sub(r"(\{%-?\s*)(end)?generation\b", r"\1\2with", source)
    return environment.from_string(unmarked, {"bos_token": "<s>", "eos_token": "</s>"})


def plain_render(source: str, messages: list[Any], tools: Any = None, *, prompt: bool = False) -> str | None:
    """Jinja alone, with none of tokenmill's code. None if the template raises."""
    try:
        return _compiled(source).render(messages=messages, tools=tools, add_generation_prompt=prompt)
    except (jinja2.TemplateError, TypeError):
        return None
