"""Build the core with libFuzzer and the address and undefined-behaviour sanitizers, and fuzz it."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tokenmill_worker.tokenizer import ModelTokenizer
from tools.llama_source import vocabulary

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build" / "fuzz"
TARGETS = ("texts", "vocabularies", "splitters", "json")
# Between them: ranks, scores, dropped bytes, user-defined and stripping tokens, WordPiece and a character map.
VOCABULARIES = ("mpt", "falcon", "phi-3", "bert-bge", "nomic-bert-moe")
# Mutation would rarely come upon these.
WORDS = (
    *(
        "'s",
        "'LL",
        "\r\n",
        "   ",
        "\n/",
        " the",
        "Hello",
        "1234",
        "<|endoftext|>",
        "<|user|>",
        "<s>",
        "[SEP]",
        "<mask>",
    ),
    *"éİĠ▁\u0301\u200c\u0085\u00a0\u3000一龦あ・\u3099가ก٣½ﬁ㍿😀\u0378",
    *('{"text":"', '{"a":{"b":"', '"}\n', '"}}\n', "\\ud83d\\ude00", "\\u0000", ',"text":'),
)


def build() -> None:
    compiler = os.environ.get("CXX", "clang++")
    if not shutil.which(compiler) or not shutil.which("cmake"):
        raise SystemExit(
            "Fuzzing needs CMake, and clang with libFuzzer. Install them, and set CXX if it is not clang++."
        )
    settings = [f"-DCMAKE_CXX_COMPILER={compiler}", f"-DPython_EXECUTABLE={sys.executable}"]
    subprocess.run(["cmake", "-S", ROOT / "tests" / "fuzz", "-B", BUILD, *settings], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--parallel", str(os.cpu_count() or 1)], check=True)


def write_inputs() -> None:
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS)
    (BUILD / "dictionary").write_text("".join(f'"{word}"\n' for word in escaped))
    for name in VOCABULARIES:
        model = ModelTokenizer(str(vocabulary(name)))
        files = {key: str(value).lower().encode() for key, value in model.model.keys.scalars.items()}
        files |= {key: model.model.keys.array(key) for key in ("tokens", "merges", "precompiled_charsmap")}
        files |= {"scores": model.model.keys.scores().tobytes(), "attributes": model.vocabulary.attributes.tobytes()}
        folder = BUILD / "vocabularies" / name
        folder.mkdir(parents=True, exist_ok=True)
        for key, content in files.items():
            (folder / key).write_bytes(content)


def fuzz(target: str, seconds: int) -> None:
    corpus = BUILD / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    (corpus / "seed").write_text("".join(WORDS), encoding="utf-8")
    limits = [f"-max_total_time={seconds}", "-max_len=1024", "-timeout=10", "-rss_limit_mb=4096"]
    command = ["./fuzz", f"--{target}", str(corpus), "-dict=dictionary", "-verbosity=0", "-print_final_stats=1"]
    print(f"Fuzzing {target} for {seconds} s ...", file=sys.stderr)
    if subprocess.run([*command, *limits], cwd=BUILD).returncode:
        raise SystemExit(f"Found a fault. To see it again, run `./fuzz --{target} FILE` in {BUILD} on the file above.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: all")
    args = parser.parse_args()
    build()
    write_inputs()
    for target in args.target or TARGETS:
        fuzz(target, args.seconds)


if __name__ == "__main__":
    main()
