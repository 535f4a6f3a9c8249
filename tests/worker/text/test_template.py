import numpy as np
import pyarrow as pa
import pytest

from tokenmill_worker.text.template import Template
from tokenmill_worker.text.utf8 import Utf8

# Where the BOS is the turn's marker, as in SmolLM2, a header's name is a line of its own.
BARE = ["<|im_start|>", "<|im_end|>", "user", "assistant"]


@pytest.mark.parametrize(
    ("lines", "stretches", "wanted"),
    [
        (BARE, ["<|im_start|>user\nusername of the user\n<|im_end|>"], [(0, "username of the user")]),
        (BARE, ["<|im_start|> assistant\n", "user error<|im_end|>"], [(1, "user error")]),
        (["<|start|>assistant<|message|>"], ["Hi<|start|> assistant", "<|message|>Größe"], [(0, "Hi"), (1, "Größe")]),
        (["[INST]", "[/INST]", "Be kind."], ["[INST] Be kind. Why?[/INST]", "So."], [(0, "Why?"), (1, "So.")]),
        ([], ["<s>", "", "a"], [(0, "<s>"), (2, "a")]),
    ],
)
def test_only_the_templates_lines_are_left_out(lines, stretches, wanted):
    pieces, origins = Template(lines).leave_out(Utf8.of(pa.array(stretches)), np.array([0, len(stretches)]))
    found = zip(origins.tolist(), map(str.strip, pieces.to_pylist()), strict=True)
    assert [(origin, text) for origin, text in found if text] == wanted


def test_no_line_reaches_from_one_chat_into_the_next():
    pieces, _ = Template(["<|end|>"]).leave_out(Utf8.of(pa.array(["a<|e", "nd|>b"])), np.arange(3))
    assert pieces.to_pylist() == ["a<|e", "nd|>b"]
