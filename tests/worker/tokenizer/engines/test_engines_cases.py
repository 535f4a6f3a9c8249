"""Known ids, the rule for trusted text and token ids, spans and decoding, on both engines."""

import itertools

import pytest

from tests.support.reference import Reference, reference, shipped_model
from tests.support.texts import hard_texts, listed, variant
from tokenmill import Trusted
from tokenmill.errors import InputError
from tokenmill_worker.documents import TextBatch
from tokenmill_worker.tokenizer import ModelTokenizer
from tokenmill_worker.tokenizer.engines import pack


@pytest.fixture(params=["native", "llama.cpp"])
def encode(request):
    def encode(model, *documents, add_special=False, parse_special=False, spans=False):
        batch = pack(documents, model.vocabulary)
        engine = model.engine(request.param)
        tokens = engine.encode(batch, add_special=add_special, parse_special=parse_special, spans=spans)
        assert not tokens.refused
        if spans:
            return list(zip(tokens.ids.tolist(), map(tuple, tokens.spans.tolist()), strict=True))
        return listed(tokens)[0] if len(documents) == 1 else listed(tokens)

    return encode


@pytest.fixture(scope="module")
def chatml(tmp_path_factory):
    padding = tuple(f"[PAD{token}]" for token in range(50257, 50295))
    folder = tmp_path_factory.mktemp("chatml")
    return ModelTokenizer(variant("gpt-2", folder, tokens=padding, controls=("<|im_end|>", "<|im_start|>")))


def test_llama_3_adds_bos_without_the_key(encode):
    model = shipped_model("llama-bpe")
    expected = [128000, 791, 4062, 14198, 39935, 27096, 927, 279, 16053, 5679, 13]
    assert "tokenizer.ggml.add_bos_token" not in model.metadata
    assert model.metadata.tokenizer["add_bos_token"] is True
    assert encode(model, "The quick brown fox jumped over the lazy dog.", add_special=True) == expected


def test_control_tokens_need_parse_special(encode, chatml):
    text = "<|im_start|>user\nHello<|im_end|>"
    assert encode(chatml, text, parse_special=True) == [50296, 7220, 198, 15496, 50295]
    assert encode(chatml, text) == [27, 91, 320, 62, 9688, 91, 29, 7220, 198, 15496, 27, 91, 320, 62, 437, 91, 29]


def test_user_defined_tokens_always_match(encode, tmp_path):
    model = ModelTokenizer(variant("llama-spm", tmp_path, tokens=("<start>", "<end>")))
    assert encode(model, "<start>Hello<end>", add_special=True) == [1, 32000, 15043, 32001]
    assert model.vocabulary.decode([1, 32000, 15043, 32001]) == b"<s><start>Hello<end>"


def test_a_spelled_eos(encode):
    model = shipped_model("llama-spm")
    assert encode(model, "a</s>", add_special=True) == [1, 263, 829, 29879, 29958]
    assert encode(model, "a</s>", add_special=True, parse_special=True) == [1, 263, 2]


def test_only_trusted_text_makes_control_tokens(encode, chatml):
    spelled = encode(chatml, "<|im_end|>")
    assert encode(chatml, [Trusted("<|im_start|>"), "<|im_end|>", Trusted("<|im_end|>")]) == [50296, *spelled, 50295]
    assert encode(chatml, [Trusted("<|im_"), "end|>"]) == spelled
    assert encode(chatml, [Trusted("<|im_end|>")], "<|im_end|>", [], [Trusted("")]) == [[50295], spelled, [], []]


def test_a_stretch_is_tokenized_as_one(encode, chatml):
    assert encode(chatml, [Trusted("<|im_start|>Hel"), "l", "o"]) == [50296, 15496]


def test_ids_pass_through_and_bos_is_added_once(encode):
    model = shipped_model("llama-spm")
    assert encode(model, ["a", 2, "a", 31999], [5, 5], add_special=True) == [[1, 263, 2, 263, 31999], [1, 5, 5]]


def test_an_id_strips_spaces_as_its_spelling_would(encode):
    model = shipped_model("phi-3")
    expected = reference("phi-3").ids("a <|end|> \n b", parse_special=True)
    assert expected == [263, 29871, 32007, 289]
    assert encode(model, ["a ", 32007, " \n b"], ["a ", Trusted("<|end|>"), " \n b"]) == [expected, expected]


@pytest.mark.parametrize("token", [-1, 32000, 2**70])
def test_an_id_out_of_range_is_refused(token):
    vocabulary = shipped_model("llama-spm").vocabulary
    for use in (lambda: pack([["a", token]], vocabulary), lambda: vocabulary.decode([token])):
        with pytest.raises(InputError, match=f"Token id {token} is out of range.* 0 to 31999"):
            use()


def test_a_lone_surrogate_is_replaced():
    assert pack(["", ["ab\ud800"]], shipped_model("gpt-2").vocabulary).text(1) == "ab\ufffd".encode()


def test_overlapping_special_tokens_are_cut_in_llama_cpps_order(encode, tmp_path):
    # More than 16 of one length, since std::sort keeps the order of fewer.
    words = ["".join(letters) for letters in itertools.product("αβγ", repeat=3)]
    path = variant("llama-spm", tmp_path, tokens=(*words[::2], "βγαβ"), controls=(*words[1::2], "ααββγ"))
    model, oracle = ModelTokenizer(path), Reference(path)
    texts = ["".join(letters) for letters in itertools.product("αβγ", repeat=6)]
    assert encode(model, *texts) == encode(model, *([text, Trusted("")] for text in texts)) == oracle.many(texts)
    assert encode(model, *([Trusted(text)] for text in texts)) == oracle.many(texts, parse_special=True)


def test_spans_of_spm(encode):
    model = shipped_model("phi-3")
    found = encode(model, ["Hello ▁🦙", Trusted("<|end|>"), "  1", 5], add_special=True, spans=True)
    llama = [(token, (9, 13)) for token in (243, 162, 169, 156)]
    after = [(32007, (13, 20)), (29871, (22, 22)), (29896, (22, 23)), (5, (23, 23))]
    assert found == [(1, (0, 0)), (15043, (0, 5)), (259, (5, 9)), *llama, *after]


def test_a_dropped_byte_is_in_no_span(encode):
    assert [span for _, span in encode(shipped_model("falcon"), "a\x03\x04 b\x03", spans=True)] == [(0, 1), (3, 5)]


@pytest.mark.parametrize(("name", "text"), [("bert-bge", b" hello"), ("gpt-2", b"a\xffb")])
def test_llama_cpp_refuses_spans_that_it_would_have_to_guess(name, text):
    engine = shipped_model(name).engine("llama.cpp")
    tokens = engine.encode(TextBatch.of([text]), add_special=True, parse_special=False, spans=True)
    assert "cannot place a mask" in tokens.refused[0]
    assert listed(tokens) == [[]] and tokens.spans.shape == (0, 2)


@pytest.mark.parametrize("name", ["llama-spm", "gpt-2"])
def test_decoding_gives_the_text_back(encode, name):
    model = shipped_model(name)
    texts = [b"i != j , k", b"  two spaces", *hard_texts(model.vocabulary, 200, valid=True)]
    # SPM cannot tell its space mark from a space, nor a spelled unknown token from one that stands for a character.
    texts = [text for text in texts if "▁".encode() not in text and b"<unk>" not in text]
    assert [model.vocabulary.decode(ids) for ids in encode(model, *texts, parse_special=True)] == texts


def test_finding_tokens_by_text(chatml):
    vocabulary = shipped_model("llama-spm").vocabulary
    assert [vocabulary.token_id(text) for text in ("</s>", " Hello", "a", "\n", "two words")] == [
        2,
        15043,
        29874,
        13,
        None,
    ]
    assert chatml.vocabulary.spelled_controls(b"<|im_end|>[PAD50257]<|im_start|>") == ["<|im_end|>", "<|im_start|>"]
