"""Build the benchmark corpora from Debian's packages. Needs `apt-get` and `dpkg-deb`, but not root."""

import gzip
import html
import random
import re
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import orjson

from tools.llama_source import DOWNLOADS, locked

FOLDER = DOWNLOADS / "corpora"
CODE_BYTES = 220_000_000
POST_BYTES = 60_000_000
HELP_LANGUAGES = ("el", "hi", "ja", "ko", "ru", "vi", "zh-cn")


def package_files(package: str, pattern: str) -> Iterator[bytes]:
    """The files of a Debian package whose path matches, unpacked."""
    debs = FOLDER / "packages"
    with locked(debs / package):
        if not any(debs.glob(f"{package}_*.deb")):
            subprocess.run(["apt-get", "download", "-qq", package], cwd=debs, check=True)
    command = ["dpkg-deb", "--fsys-tarfile", max(debs.glob(f"{package}_*.deb"))]
    # Its complaints are dropped: it makes one whenever we stop reading early, and tarfile reports real damage.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as unpack:
        yield from archive_files(unpack.stdout, pattern)


def archive_files(stream: IO[bytes], pattern: str) -> Iterator[bytes]:
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            if not (file := member.isfile() and archive.extractfile(member)):
                continue
            if member.name.endswith(".tar.xz"):
                yield from archive_files(file, pattern)
            elif re.search(pattern, member.name):
                yield gzip.decompress(file.read()) if member.name.endswith((".gz", ".dz")) else file.read()


def linux_package(kind: str) -> str:
    """The name carries the kernel's version, which differs between Debian releases."""
    depends = subprocess.run(["apt-cache", "depends", f"linux-{kind}"], capture_output=True, text=True, check=True)
    return re.findall(rf"linux-{kind}-[\d.]+", depends.stdout)[0]


def plain_paragraphs(package: str, pattern: str) -> Iterator[str]:
    """Unwrapped, as text from the web is."""
    for data in package_files(package, pattern):
        text = re.sub(r"(?m)^\.[A-Za-z\\].*$|\\f[BIRP]", "", data.decode(errors="replace"))
        yield from (" ".join(block.split()) for block in re.split(r"\n\s*\n|\n%\n|\n(?=\S.*\n {4}[nva])", text))


def html_paragraphs(package: str) -> Iterator[str]:
    for data in package_files(package, r"\.html$"):
        text = re.sub(r"(?s)<(script|style|head)\b.*?</\1>", "", data.decode(errors="replace"))
        for block in re.split(r"</(?:p|div|h\d|li|td|pre)>", text):
            yield " ".join(html.unescape(re.sub(r"<[^>]*>", "", block)).split())


def html_pages(package: str) -> Iterator[str]:
    """Each page's text with its menus, as a crawler extracts it: a line for each block, and paragraphs apart."""
    for data in package_files(package, r"\.html$"):
        text = " ".join(re.sub(r"(?s)<(script|style|head)\b.*?</\1>", "", data.decode(errors="replace")).split())
        text = re.sub(r"</(?:div|h\d|li|dt|tr)>|<br ?/?>", "\n", re.sub(r"</(?:p|pre|ul|table)>", "\f", text))
        blocks = html.unescape(re.sub(r"<[^>]*>", "", text)).split("\f")
        paragraphs = ("\n".join(filter(None, map(str.strip, block.split("\n")))) for block in blocks)
        yield "\n\n".join(filter(None, paragraphs))


def documents(paragraphs: Iterable[str], characters: int) -> Iterator[str]:
    """Join paragraphs up to a size, each only once: repeats would flatter a cache."""
    seen: set[int] = set()
    group: list[str] = []
    size = 0
    for paragraph in paragraphs:
        if paragraph and hash(paragraph) not in seen:
            seen.add(hash(paragraph))
            group.append(paragraph)
            if (size := size + len(paragraph)) >= characters:
                yield "\n\n".join(group)
                group, size = [], 0


def up_to(limit: int, texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield text
        if (limit := limit - len(text)) <= 0:
            return


def prose() -> Iterator[str]:
    sources = (
        plain_paragraphs(linux_package("doc"), r"/Documentation/(?!translations).*\.rst\.gz$"),
        html_paragraphs("python3.11-doc"),
        plain_paragraphs("perl-doc", r"\.pod$"),
        *(plain_paragraphs(f"dict-{name}", r"\.dict\.dz$") for name in ("gcide", "foldoc", "wn")),
    )
    return documents(chain(*sources), 4000)


def code() -> Iterator[str]:
    files = package_files(linux_package("source"), r"\.(c|py|sh|rs|pl)$")
    return up_to(CODE_BYTES, (data.decode(errors="replace") for data in files))


def linux() -> Iterator[str]:
    """Large enough that a job's start and end hardly count."""
    return (data.decode(errors="replace") for data in package_files(linux_package("source"), r"\.[ch]$"))


def pages() -> Iterator[str]:
    """Web pages with their menus and footers, so that `strip` changes nearly all."""
    return chain(*map(html_pages, ("python3.11-doc", "debian-handbook", linux_package("doc"))))


def mixed() -> Iterator[str]:
    sources = (
        html_paragraphs("debian-handbook"),
        *(plain_paragraphs(f"manpages-{language}", r"/man/.*\.gz$") for language in ("ja", "ru", "zh")),
        *(plain_paragraphs(f"fortunes-{language}", r"/fortunes/(ru/)?[^./]+$") for language in ("ru", "zh")),
        *(html_paragraphs(f"libreoffice-help-{language}") for language in HELP_LANGUAGES),
    )
    return documents((paragraph for paragraph in chain(*sources) if not paragraph.isascii()), 2000)


def languages() -> Iterator[str]:
    """MediaWiki's messages, in over 400 languages. Each language is short, so most words are new to a cache."""
    files = map(orjson.loads, package_files("mediawiki", r"/i18n/(.*/)?(?!qqq|en)[a-z-]+\.json$"))
    texts = [text for file in files for text in documents((v for v in file.values() if isinstance(v, str)), 2000)]
    random.Random(0).shuffle(texts)
    yield from texts


def posts() -> Iterator[str]:
    with corpus("prose").open("rb") as lines:
        paragraphs = (paragraph for line in lines for paragraph in orjson.loads(line)["text"].split("\n\n"))
        yield from up_to(POST_BYTES, (paragraph for paragraph in paragraphs if 20 <= len(paragraph) <= 280))


CORPORA: dict[str, Callable[[], Iterator[str]]] = {
    "prose": prose,
    "code": code,
    "mixed": mixed,
    "languages": languages,
    "posts": posts,
}


def corpus(name: str) -> Path:
    path = FOLDER / f"{name}.jsonl"
    with locked(path):
        if not path.exists():
            print(f"Building {path} ...", file=sys.stderr)
            with path.with_suffix(".partial").open("wb") as file:
                for index, text in enumerate((CORPORA | {"linux": linux, "pages": pages})[name]()):
                    file.write(orjson.dumps({"id": index, "text": text}, option=orjson.OPT_APPEND_NEWLINE))
            path.with_suffix(".partial").rename(path)
    return path


def describe(path: Path) -> str:
    """Size, and the share of the text that lies in lines of 40 or more characters seen earlier."""
    seen: set[int] = set()
    count = total = repeated = 0
    with path.open("rb") as records:
        for record in records:
            count += 1
            for line in orjson.loads(record)["text"].split("\n"):
                total += len(line)
                if len(line) >= 40:
                    repeated += len(line) * (hash(line) in seen)
                    seen.add(hash(line))
    return f"{path.stem}: {path.stat().st_size / 1e6:.0f} MB, {count:,} documents, {repeated / total:.1%} repeated"


if __name__ == "__main__":
    for name in CORPORA:
        print(describe(corpus(name)))
