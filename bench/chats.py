"""Chats with masks on one core, beside transformers' `apply_chat_template`: `python -m bench.chats`.

tokenmill's time is that of the whole command, files written. transformers' leaves out its imports and its loading.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.corpora import corpus
from tests.support.chats import TOOLS, assistant, call, marked, result, templates, user
from tests.support.models import SMOLLM2, original, smollm2
from tokenmill import open_dataset

Row = dict[str, Any]


def chats(count: int, *, tools: bool) -> Iterator[Row]:
    """One to four exchanges of prose, none of which is used twice."""
    chance = random.Random(0)
    with corpus("prose").open() as lines:
        texts = (text for line in lines for text in json.loads(line)["text"].split("\n"))
        # transformers would make a control token of a spelled `<filename>`, and so give other ids.
        paragraphs = (text for text in texts if len(text) > 40 and "<" not in text)

        def text(most: int) -> str:
            return "\n".join(next(paragraphs) for _ in range(chance.randint(1, most)))

        for _ in range(count):
            messages = [{"role": "system", "content": text(1)}] if chance.random() < 0.3 else []
            for _ in range(chance.randint(1, 4)):
                messages.append(user(text(1)))
                if tools and chance.random() < 0.5:
                    identity = f"call_{chance.getrandbits(64):x}"
                    calls = [call({"city": text(1)[:30]}, identity)]
                    messages += [assistant("", tool_calls=calls), result(text(1), identity)]
                messages.append(assistant(text(4), reasoning_content=text(2)) if tools else assistant(text(4)))
            yield {"messages": messages, "tools": TOOLS} if tools else {"messages": messages}


def run_transformers(tokenizer: Any, path: Path, template: str) -> tuple[float, list[list[int]], list[list[int]]]:
    start = time.perf_counter()
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    ids, masks = [], []
    for first in range(0, len(rows), 1000):
        batch = tokenizer.apply_chat_template(
            [row["messages"] for row in rows[first : first + 1000]],
            tools=rows[0].get("tools"),
            chat_template=marked(template),
            return_dict=True,
            return_assistant_tokens_mask=True,
        )
        ids += batch["input_ids"]
        masks += batch["assistant_masks"]
    return time.perf_counter() - start, ids, masks


def run_tokenmill(path: Path, template: Path, out: Path) -> float:
    script = shutil.which("tokenmill", path=Path(sys.executable).parent) or "tokenmill"
    flags = ["--model", smollm2(), "--chat", "--chat-template", template, "--workers", "1", "--overwrite"]
    start = time.perf_counter()
    subprocess.run([script, "tokenize", path, "--out", out, *flags], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, default=5000)
    count = parser.parse_args().chats
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(original(SMOLLM2), model_max_length=10**6)
    cases = [
        ("SmolLM2's template", tokenizer.chat_template, False),
        ("Qwen 3's, with tools and reasoning", templates()["Qwen-Qwen3-0.6B"], True),
    ]
    print(f"{count:,} chats{'MB':>28}{'transformers':>16}{'tokenmill':>14}  (chats a second)")
    for name, source, tools in cases:
        with tempfile.TemporaryDirectory() as folder:
            path, template, out = Path(folder, "chats.jsonl"), Path(folder, "template.jinja"), Path(folder, "out")
            path.write_text("".join(json.dumps(row) + "\n" for row in chats(count, tools=tools)))
            template.write_text(source)
            # The first run also certifies the model.
            ours = min(run_tokenmill(path, template, out) for _ in range(2))
            theirs, ids, masks = run_transformers(tokenizer, path, source)
            dataset = open_dataset(out)
            for index in range(count):
                if dataset[index].tolist() != ids[index] or dataset.mask(index).tolist() != masks[index]:
                    raise SystemExit(f"{name}: chat {index} differs from transformers'.")
            size = path.stat().st_size / 1e6
            print(f"{name:<36}{size:4.0f}{count / theirs:16,.0f}{count / ours:14,.0f}  {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
