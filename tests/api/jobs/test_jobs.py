import json

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill import Chat, Trusted, jobs, limits
from tokenmill.documents import check_documents, check_ids
from tokenmill.errors import IncompatibleWorkerError, InputError, LimitError, TokenmillError, UsageError
from tokenmill.jobs.base import kind_of

segments = st.one_of(st.text(), st.integers(0, 2**32 - 1), st.builds(Trusted, st.text()))
messages = st.lists(st.fixed_dictionaries({"role": st.text(), "content": st.none() | st.text()}), max_size=3)
documents = st.one_of(st.text(), st.lists(segments), st.builds(Chat, messages, st.none(), st.booleans()))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "messages", "x"]), inner),
)


def payload(version=jobs.VERSION, **spec):
    return json.dumps({"version": version, "spec": spec}).encode()


@given(st.lists(documents), st.sampled_from([jobs.TokenizeSpec, jobs.CountSpec]), st.booleans())
def test_documents_survive_the_trip(items, kind, parse_special):
    spec = kind(model="m", documents=items, parse_special=parse_special)
    assert jobs.decode(jobs.encode(spec)) == spec


@pytest.mark.parametrize(
    "spec",
    [
        jobs.DecodeSpec(model="m", documents=[[1, 2], []]),
        jobs.MetadataSpec(location="/m.gguf", out="/m.json"),
        jobs.DatasetSpec(model="m", inputs=("/a", "/b"), out="/o", keep=("id",), template_vars={"x": [1]}, audit=0.5),
        jobs.ExportSpec(source="/a", out="/b", format="megatron", shuffle=0),
        jobs.MetadataFolderSpec(sources=("/a",), out="/b"),
    ],
)
def test_every_kind_survives_the_trip(spec):
    assert jobs.decode(jobs.encode(spec)) == spec


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x80\x04pickle", "malformed"),
        (payload(kind="os.system"), "os.system"),
        (payload(kind="tokenize", model="m", documents="text"), "documents"),
        (payload(kind="tokenize", model="m", documents=[[True]]), "bool"),
        (payload(kind="tokenize", model="m", documents=[], callback="x"), "callback"),
        (payload(kind="dataset", model="m", inputs=[], out="/o", shard_size=0), "shard_size"),
        (payload(kind="dataset", model="m", inputs=[]), "output folder"),
        (payload(kind="metadata"), "model or a location"),
        (b'{"version":1,"spec":' + b"[" * 100_000, "recursion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_payload_is_refused_with_the_cause(data, cause):
    with pytest.raises(UsageError, match=cause):
        jobs.decode(data)


@given(st.dictionaries(st.sampled_from(jobs.TokenizeSpec.__struct_fields__), values))
def test_any_json_gives_a_spec_or_our_own_error(fields):
    try:
        spec = jobs.decode(payload(**{"kind": "tokenize", "model": "m", "documents": []} | fields))
    except TokenmillError as error:
        assert "not valid" in str(error)
    else:
        assert jobs.decode(jobs.encode(spec)) == spec


def test_another_release_is_left_to_its_own_workers():
    with pytest.raises(IncompatibleWorkerError, match="version 2"):
        jobs.decode(payload(2, kind="something new"))


def test_a_large_job_is_pointed_to_datasets():
    with pytest.raises(LimitError, match="dataset job"):
        jobs.encode(jobs.TokenizeSpec(model="m", documents=["x" * limits.MAX_PAYLOAD_SIZE]))


def test_a_lone_surrogate_becomes_the_replacement_character():
    def spec(text):
        return jobs.TokenizeSpec(model="m", documents=[text, [Trusted(text), 1], Chat([{"content": text}])])

    assert jobs.decode(jobs.encode(spec("a\ud83d 🙂"))) == spec("a\ufffd 🙂")


def test_numpy_values_and_iterators_become_plain():
    checked = check_documents(item for item in (np.str_("a"), np.array([1, 2], np.uint16), iter("b"), Trusted("c")))
    spec = jobs.decode(jobs.encode(jobs.TokenizeSpec(model="m", documents=checked)))
    assert spec.documents == ["a", [1, 2], ["b"], [Trusted("c")]]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("one text", r"list of documents, not a str\. For one, pass \[document\]"),
        (Chat([]), "not a Chat"),
        ({"a", "b"}, "not a set"),
        (pyarrow.table({"text": ["a"]}), "not a Table"),
        (["a", None], "Document 1 is a value of type NoneType"),
        (["a", float("nan")], "Document 1 is a value of type float"),
        ([b"a"], "type bytes"),
        ([[True]], "Document 0 holds a value of type bool"),
        ([[{"role": "user"}]], r"Chat\(messages\)"),
    ],
)
def test_what_is_no_list_of_documents_is_named(argument, message):
    with pytest.raises(UsageError, match=message):
        check_documents(argument)


def test_ids_are_checked():
    assert check_ids(np.array([[1, 2]])) == [[1, 2]]
    with pytest.raises(UsageError, match=r"pass \[ids\]"):
        check_ids([1, 2])
    with pytest.raises(InputError, match="Document 1: token id -1"):
        check_ids([[], [-1]])


def test_the_registry_and_the_package_name_what_exists():
    assert {kind: kind_of(row.spec) for kind, row in jobs.LONG_JOBS.items()} == {kind: kind for kind in jobs.LONG_JOBS}
    assert all(getattr(jobs, name) is not None for name in jobs.__all__)
    assert not hasattr(jobs, "NoSpec")
