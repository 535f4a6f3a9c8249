"""Two spellings of one place."""

from pathlib import Path

import pytest

from tokenmill import storage
from tokenmill.errors import UsageError


@pytest.mark.parametrize(
    "spelling",
    ["s3://b/x/a/", "s3://b//x/a", "s3://b/x///a//", "S3://B/x/a", "s3://b/./x/a/.", "s3://b/x/other/../a"],
)
def test_spellings_on_s3(spelling: str) -> None:
    assert storage.same_place(spelling, "s3://b/x/a") and storage.same_place("s3://b/x/a", spelling)
    assert storage.is_inside("s3://b/x/a/tokenized", spelling) and storage.is_inside(spelling, "s3://b")
    assert not storage.same_place("s3://b/x/a/tokenized", spelling)


@pytest.mark.parametrize("other", ["s3://b/x/ab", "s3://b/x/A", "s3://b/x", "s3://c/x/a", "hf://b/x/a", "/b/x/a"])
def test_other_places_on_s3(other: str) -> None:
    assert not storage.is_inside(other, "s3://b/x/a")


@pytest.mark.parametrize("key", ["/a", "x//a", "./a", "x/../a"])
def test_an_unclear_key_is_not_written_or_removed(bucket: str, key: str) -> None:
    storage.write(f"{bucket}/a", b"old")
    for change in (lambda location: storage.write(location, b"new"), storage.remove):
        with pytest.raises(UsageError, match="servers differ"):
            change(f"{bucket}/{key}")
    assert storage.read(f"{bucket}/a") == b"old"


def test_a_signature_is_no_part_of_the_place() -> None:
    assert storage.same_place("https://me:secret@Host.invalid/a?signature=1", "https://host.invalid//a")


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    "spelling", ["x/a", "./x//a/", "alias/a", "link", "alias/../x/a", "file://{}/x/%61", "/{}/x/a"]
)
def test_spellings_on_a_disk(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, spelling: str, exists: bool) -> None:
    place = tmp_path / "x/a"
    (place if exists else place.parent).mkdir(parents=True)
    (tmp_path / "alias").symlink_to("x")
    (tmp_path / "link").symlink_to(place)
    monkeypatch.chdir(tmp_path)
    spelling = spelling.format(tmp_path)
    assert storage.same_place(spelling, str(place)) and storage.same_place(str(place), spelling)
    assert storage.is_inside(f"{place}/b/c", spelling) and storage.is_inside(spelling, "x")
    for other in ("x", "x/ab", "a", "y/a", "x/a\0"):
        assert not storage.is_inside(other, spelling)


def test_a_hard_link_is_the_same_file_and_a_copy_is_not(tmp_path: Path) -> None:
    for name in ("model", "copy"):
        (tmp_path / name).write_text("same")
    (tmp_path / "hard").hardlink_to(tmp_path / "model")
    assert storage.same_place(f"{tmp_path}/hard", f"{tmp_path}/model")
    assert not storage.same_place(f"{tmp_path}/copy", f"{tmp_path}/model")
