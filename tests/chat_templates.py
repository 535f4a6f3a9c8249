"""Try every template that llama.cpp ships. `python -m tests.chat_templates` rewrites the table in the docs."""

import re
import tempfile
from pathlib import Path

from tests.support.chats import DATE, TOOLS, assistant, call, result, shown, stand_in, templates, user
from tokenmill_worker.documents import Documents
from tokenmill_worker.tokenizer import ModelTokenizer

PAGE = Path(__file__).parent.parent / "docs" / "chat-templates.md"
_SYSTEM = {"role": "system", "content": "System0"}
_CALL = assistant(None, tool_calls=[call('{"city": "City1"}')])
CHATS = {
    "Plain": {"messages": [user("User1"), assistant("Answer1")]},
    "System": {"messages": [_SYSTEM, user("User1"), assistant("Answer1")]},
    "Several turns": {"messages": [user("User1"), assistant("Answer1"), user("User2"), assistant("Answer2")]},
    "Tool call": {"messages": [user("User1"), _CALL, result("Result1"), assistant("Answer2")], "tools": TOOLS},
    "Reasoning": {
        "messages": [
            *(user("User1"), assistant("Answer1", reasoning_content="Thought1")),
            *(user("User2"), assistant("Answer2", reasoning_content="Thought2")),
        ]
    },
}
HEADER = f"| Template | {' | '.join(CHATS)} |\n|---|{'---|' * len(CHATS)}\n"
_REASONS = {"refuses": "refuses", "fails": "fails", "leaves out": "omits", "cannot be masked": "unsure"}


def encode(model: ModelTokenizer) -> Documents:
    return model.chat_encoder(date=DATE).encode(model.engine("llama.cpp"), list(CHATS.values()), training=True).tokens


def table_row(name: str, model: ModelTokenizer, tokens: Documents) -> str:
    cells = []
    for index, kind in enumerate(CHATS):
        if index in tokens.refused:
            cells.append(next(word for phrase, word in _REASONS.items() if phrase in tokens.refused[index]))
        elif kind == "Reasoning":
            cells.append(("none", "last", "all")[len(re.findall(r"Thought\d", shown(model, tokens, index)))])
        else:
            cells.append("yes")
    return f"| {name} | {' | '.join(cells)} |\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        models = ((name, stand_in(Path(folder), name)) for name in templates())
        rows = [table_row(name, model, encode(model)) for name, model in models]
    PAGE.write_text(PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(rows))


if __name__ == "__main__":
    main()
