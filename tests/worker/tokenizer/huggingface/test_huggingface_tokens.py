"""Added tokens in small files: how they are found, decoded and certified, and how a folder's settings add to them."""

import json
from pathlib import Path
from typing import Any

import pytest

from tests.support.huggingface import Oracle, added
from tests.support.small_vocabularies import BYTE_SPELLINGS
from tokenmill import Chat
from tokenmill.errors import ModelError
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.huggingface import model as huggingface_model
from tokenmill_worker.tokenizer.huggingface import translation

EOS = "<｜end▁of▁sentence｜>"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
ESCAPE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
UNESCAPE = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
FIRST = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def save(folder: Path, tokens: list[str], more: list[dict[str, Any]], model: dict[str, Any], **stages: Any) -> Path:
    ids = {text: token for token, text in enumerate(tokens)}
    form = {"version": "1.0", "model": {"type": "BPE", "vocab": dict(ids), **model}, **stages}
    form["added_tokens"] = [token | {"id": ids.setdefault(token["content"], len(ids))} for token in more]
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(form))
    return folder


def byte_level(folder: Path, *more: dict[str, Any], **stages: Any) -> Path:
    """EOS is 0, and is in the model's own vocabulary too, as DeepSeek's is. "Hi" is 257."""
    stages = {"pre_tokenizer": BYTE_LEVEL, "decoder": BYTE_LEVEL} | stages
    return save(folder, [EOS, *BYTE_SPELLINGS, "Hi"], [added(EOS), *more], {"merges": [["H", "i"]]}, **stages)


def characters(folder: Path, *more: dict[str, Any], decoders: list[dict[str, Any]], **stages: Any) -> Path:
    tokens = ["<unk>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁▁", "▁a", "▁b"]
    model = {"merges": [["▁", "▁"], ["▁", "a"], ["▁", "b"]], "unk_token": "<unk>", "byte_fallback": True}
    decoder = {"type": "Sequence", "decoders": decoders}
    return save(folder, tokens, [added("<unk>"), added("</s>"), *more], model, decoder=decoder, **stages)


def write(folder: Path, **files: Any) -> Path:
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def test_an_added_token_that_the_model_has_too(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """tokenizers 1 lists it in two spellings, in random order."""
    folder = byte_level(tmp_path / "model", *(added(f"<｜place▁{number}｜>") for number in range(100)))
    for attempt in range(6):
        monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path / str(attempt)))
        tokenizer = ModelTokenizer(folder)
        assert tokenizer.encode(f"Hi{EOS}", parse_special=True, engine="native") == [257, 0]
        assert tokenizer.decode([257, 0]) == f"Hi{EOS}"


def test_certification_tries_every_added_token(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    arrays = translation.arrays

    def misspelled(*arguments: Any) -> dict[str, Any]:
        keys = arrays(*arguments)
        return keys | {"tokens": [text.replace("<|177|>", "<|lost|>") for text in keys["tokens"]]}

    monkeypatch.setattr(translation, "arrays", misspelled)
    tokenizer = ModelTokenizer(byte_level(tmp_path, *(added(f"<|{number}|>") for number in range(300))))
    assert "<|177|>" in tokenizer.fallback_reason
    assert tokenizer.encode("<|177|>", parse_special=True) == [258 + 177]


def test_another_version_of_the_library_is_certified_again(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path / "cache"))
    folder = byte_level(tmp_path / "model")
    for build in ("old", "old", "new"):
        monkeypatch.setattr(huggingface_model, "installed_build", lambda build=build: build)
        ModelTokenizer(folder)
    assert len(list(tmp_path.glob("cache/models/*.verdict"))) == 2


def test_an_added_run_of_spaces_decodes_as_spaces(tmp_path: Path) -> None:
    tokenizer = ModelTokenizer(characters(tmp_path, added("▁▁", special=False), normalizer=ESCAPE, decoders=UNESCAPE))
    ids = tokenizer.encode("a  b")
    assert tokenizer.decode(ids) == "a  b" and tokenizer.encode_batch(["a  b"]).pieces(0) == [b"a", b"  ", b"b"]
    assert tokenizer.encode("a▁▁b") == ids and tokenizer.model.library_decoder is None


@pytest.mark.parametrize(
    "stages",
    [
        {"pre_tokenizer": FIRST},
        {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, ESCAPE]}},
    ],
)
def test_only_a_space_that_the_model_added_is_removed(tmp_path: Path, stages: dict[str, Any]) -> None:
    tokenizer = ModelTokenizer(characters(tmp_path, decoders=[*UNESCAPE, STRIP], **stages))
    assert tokenizer.model.library_decoder is None
    for text in ("a</s> b", "a</s>b", "</s> a  b"):
        assert tokenizer.decode(tokenizer.encode(text, parse_special=True)) == text


def test_the_library_decodes_where_the_pieces_give_other_text(tmp_path: Path) -> None:
    """This file writes a newline as `§`, and its decoder turns that back."""

    def replace(old: str, new: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    normalizer = {"type": "Sequence", "normalizers": [ESCAPE, replace("\n", "§")]}
    folder = characters(tmp_path, normalizer=normalizer, decoders=[*UNESCAPE, replace("§", "\n")])
    tokenizer = ModelTokenizer(folder)
    ids = tokenizer.encode("a\nb")
    assert tokenizer.decode(ids) == tokenizer.decode(ids) == Oracle(folder).decode(ids) == "a\nb"


def declared(*tokens: tuple[int, dict[str, Any]]) -> dict[str, Any]:
    return {"added_tokens_decoder": {str(number): token for number, token in tokens}}


TURN = added("<|turn|>")
# The files of a folder, the added tokens that they give beside EOS, and the variables that a template gets.
FOLDERS = {
    "declared": (
        {"tokenizer_config": declared((259, added("<b>", special=False)), (258, TURN), (0, added(EOS, lstrip=True)))},
        {"<|turn|>": 258, "<b>": 259},
        {},
    ),
    "a gap in the ids": ({"tokenizer_config": declared((300, TURN))}, {"<|turn|>": 258}, {}),
    "only named": (
        {"tokenizer_config": {"pad_token": "<pad>", "eoi_token": "Hi", "additional_special_tokens": ["<x>"]}},
        {"Hi": 257, "<pad>": 258, "<x>": 259},
        {"eoi_token": "Hi", "pad_token": "<pad>"},
    ),
    "names of its own": (
        {"tokenizer_config": {"image_token": "<i>", "add_bos_token": True, "extra_special_tokens": {"eoi_token": EOS}}},
        {"<i>": 258},
        {"image_token": "<i>", "eoi_token": EOS},
    ),
    "the map counts in an old folder": (
        {
            "tokenizer_config": {"eos_token": "<old>", "bos_token": EOS},
            "special_tokens_map": {"eos_token": {"content": EOS}, "bos_token": None},
            "added_tokens": {"<b>": 259, "<a>": 258},
        },
        {"<a>": 258, "<b>": 259},
        {"eos_token": EOS},
    ),
    "and not in a new one": (
        {
            "tokenizer_config": {"eos_token": "<|turn|>", "bos_token": None, **declared((258, TURN))},
            "special_tokens_map": {"eos_token": EOS, "pad_token": "<pad>"},
            "added_tokens": {"<a>": 259},
            "chat_template": {"chat_template": "Only a processor reads this."},
            "generation_config": {"bos_token_id": 0},
        },
        {"<|turn|>": 258},
        {"eos_token": "<|turn|>"},
    ),
}
NAMES = ("bos_token", "eos_token", "pad_token", "image_token", "eoi_token")
LISTING = "".join(f"{{% if {name} is defined %}}{name}={{{{ {name} }}}} {{% endif %}}" for name in NAMES)
TEMPLATE = LISTING + "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
HELLO = [{"role": "user", "content": "Hello"}]


def folder_for(case: str, folder: Path) -> Path:
    files = FOLDERS[case][0]
    settings = files["tokenizer_config"] | {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    return write(byte_level(folder), **files | {"tokenizer_config": settings})


@pytest.mark.parametrize("case", FOLDERS)
def test_settings_add_and_name_tokens(case: str, tmp_path: Path) -> None:
    _, tokens, variables = FOLDERS[case]
    tokenizer = ModelTokenizer(folder_for(case, tmp_path))
    assert {text.decode(): token for text, token in tokenizer.vocabulary.specials.items()} == {EOS: 0} | tokens
    for engine in ("native", "tokenizers"):
        assert tokenizer.encode("".join(tokens), parse_special=True, engine=engine) == list(tokens.values())
    listed = "".join(f"{name}={variables[name]} " for name in NAMES if name in variables)
    assert tokenizer.decode(tokenizer.encode(Chat(HELLO))) == f"{listed}user: Hello\n"


@pytest.mark.extended
@pytest.mark.parametrize("case", FOLDERS)
def test_transformers_reads_those_settings_alike(case: str, tmp_path: Path) -> None:
    from transformers import AutoTokenizer

    ours, theirs = ModelTokenizer(folder_for(case, tmp_path)), AutoTokenizer.from_pretrained(tmp_path)
    text = " a ".join(["", EOS, *FOLDERS[case][1], "<pad>"])
    for parse in (False, True):
        assert ours.encode(text, parse_special=parse) == theirs.encode(text, split_special_tokens=not parse)
    assert ours.decode(ours.encode(Chat(HELLO))) == theirs.apply_chat_template(HELLO, tokenize=False)


def test_a_folder_that_names_no_token_has_those_of_its_model(tmp_path: Path) -> None:
    tokenizer = ModelTokenizer(write(byte_level(tmp_path), config={"eos_token_id": 0}))
    assert tokenizer.decode(tokenizer.encode(Chat(HELLO), chat_template=TEMPLATE)).count(f"eos_token={EOS}") == 1


@pytest.mark.parametrize("tokens", [[], {"x": TURN}, {"1": "text"}, {"1": {}}, {"1": {"content": []}}, None])
def test_damaged_settings_are_refused(tmp_path: Path, tokens: Any) -> None:
    with pytest.raises(ModelError, match=r"added tokens of .* cannot be read.*tokenizer_config\.json"):
        ModelTokenizer(write(byte_level(tmp_path), tokenizer_config={"added_tokens_decoder": tokens}))


def test_an_eos_that_is_one_sign_stays_in_a_text(tmp_path: Path) -> None:
    tokenizer = ModelTokenizer(write(byte_level(tmp_path), tokenizer_config={"eos_token": "!"}))
    assert tokenizer.decode(tokenizer.encode("Hi! a")) == "Hi! a"


def test_empty_settings_are_refused(tmp_path: Path) -> None:
    (byte_level(tmp_path) / "tokenizer_config.json").touch()
    with pytest.raises(ModelError, match=r"tokenizer_config\.json is not JSON.*Download it again"):
        ModelTokenizer(tmp_path)


@pytest.mark.parametrize(("name", "content"), [("tiktoken.model", ""), ("tokenizer_config.json", '{"auto_map": {}}')])
def test_no_advice_to_convert_what_transformers_would_get_wrong(tmp_path: Path, name: str, content: str) -> None:
    (tmp_path / name).write_text(content)
    with pytest.raises(ModelError, match=r"own code.*Give a GGUF") as caught:
        ModelTokenizer(tmp_path)
    assert "save_pretrained" not in str(caught.value)
