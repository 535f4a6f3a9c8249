"""Tokenize Python's standard library with Llama 3's vocabulary, and look at the result."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tools.llama_source import vocabulary

PROGRAM = Path(sys.executable).with_name("tokenmill")


def write_corpus(path: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    with path.open("w") as corpus:
        for source in sorted(library.rglob("*.py")):
            if "site-packages" not in source.parts and (text := source.read_text("utf-8", "replace")):
                print(json.dumps({"id": str(source.relative_to(library)), "text": text}), file=corpus)


def show(command: str) -> None:
    print(f"\n$ tokenmill {command}", flush=True)
    if code := subprocess.run([PROGRAM, *shlex.split(command)]).returncode:
        raise SystemExit(code)


if __name__ == "__main__":
    Path("demo").mkdir(exist_ok=True)
    shutil.copyfile(vocabulary("llama-bpe"), "demo/llama3.gguf")
    write_corpus(Path("demo/stdlib.jsonl"))
    show("encode 'The quick brown fox jumped over the lazy dog.' --model demo/llama3.gguf --pieces")
    show("tokenize demo/stdlib.jsonl --model demo/llama3.gguf --out demo/tokens --overwrite")
    show("show demo/tokens")
    show("verify demo/tokens")
    print(f"\nNext: source {PROGRAM.with_name('activate')}, then tokenmill --help")
