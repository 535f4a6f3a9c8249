"""`embed` with all-MiniLM-L6-v2, as the manual shows it: a table to search, and Korean and Hindi."""

import pyarrow.parquet
import pytest

from tests.support import models
from tests.support.datasets import jsonl, saved
from tokenmill import Client, Tokenizer, open_dataset
from tokenmill.errors import ModelError

pytestmark = pytest.mark.extended

NOTES = {
    "kitchen/bread.md": [
        "# Bread\n\nKnead the dough for ten minutes, and let it rise overnight in a cool place.",
        "## Baking\n\nHeat the oven to 240 °C. The loaf is done when it sounds hollow.",
        "## Keeping\n\nWrap it in linen, and slice only what you eat. It also freezes well.",
    ],
    "garage/bicycle.md": [
        "# Bicycle\n\nOil the chain every month, and wipe off what is left with a rag.",
        "## Flat tyres\n\nFind the hole under water, roughen the tube, and press a Patch on it.",
        "## Brakes\n\nReplace the pads once their grooves are gone, and tighten the cable.",
    ],
}
QUESTIONS = {
    "How do I repair a puncture?": ("garage/bicycle.md", "press a Patch on it"),
    "What temperature should I bake at?": ("kitchen/bread.md", "240 °C"),
}


@pytest.fixture(scope="module")
def minilm() -> str:
    return str(models.converted(models.MINILM, "f32"))


@pytest.fixture(scope="module")
def client():
    with Client(workers=1) as client:
        yield client


def test_a_folder_of_markdown_becomes_a_table_that_lancedb_searches(client, minilm, tmp_path):
    import lancedb

    texts = {name: "\n\n".join(sections) for name, sections in NOTES.items()}
    for name, text in texts.items():
        saved(tmp_path / "notes" / name, text.encode())
    chunks, out = tmp_path / "chunks", tmp_path / "table"
    client.embed_dataset(tmp_path / "notes", model=minilm, out=chunks, overlong="split", context=32, overlap=8).result()
    client.export(chunks, out=out, format="parquet", text=True).result()

    table = lancedb.connect(tmp_path / "db").create_table("notes", pyarrow.parquet.read_table(out / "train.parquet"))
    assert table.count_rows() >= 6
    queries = client.embed(list(QUESTIONS), model=minilm).result()
    for query, (name, answer) in zip(queries, QUESTIONS.values(), strict=True):
        (hit,) = table.search(query, vector_column_name="embedding").limit(1).to_list()
        assert hit["_file"] == str(tmp_path / "notes" / name)
        assert answer in hit["text"]
        assert hit["text"] == texts[name][hit["chunk_start"] : hit["chunk_end"]]


@pytest.mark.parametrize("prefix", ["", "query: "])
def test_korean_and_hindi_are_right_with_the_hugging_face_tokenizers_ids(client, minilm, prefix, tmp_path):
    from sentence_transformers import SentenceTransformer

    texts = ["오늘 날씨가 좋아서 공원에 산책하러 갑니다.", "आज मौसम अच्छा है और मैं बाज़ार जा रहा हूँ।"]
    folder, file = models.original(models.MINILM), saved(tmp_path / "texts.jsonl", jsonl(texts))
    expected = SentenceTransformer(str(folder), device="cpu").encode([prefix + text for text in texts])

    client.tokenize_dataset(file, model=folder, out=tmp_path / "ids", max_length=256, overlong="split").result()
    client.embed_dataset(tmp_path / "ids", model=minilm, out=tmp_path / "out", prefix=prefix).result()
    stored = open_dataset(tmp_path / "out").column("embedding")
    queries = client.embed(list(map(Tokenizer(folder).encode, texts)), model=minilm, prefix=prefix).result()

    assert (stored * expected).sum(axis=1).min() > 0.9995
    assert (queries * expected).sum(axis=1).min() > 0.9995


def test_a_real_cross_encoder_is_refused(client):
    reranker = models.converted("cross-encoder/ms-marco-MiniLM-L6-v2")
    with pytest.raises(ModelError, match="is a reranker"):
        client.embed(["Hello"], model=reranker, pooling="cls").result()
