"""Each way to install, into an empty environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

from tests import ROOT
from tests.support import tiny_models
from tests.support.fleet import Fleet
from tests.support.quick import skip_if_quick
from tools.llama_source import DOWNLOADS, vocabulary

HELLO = [128000, 9906, 1917]
PACKAGES = {"tokenmill": "api", "tokenmill_worker": "worker"}


def run(*command: object, cwd: Path, code: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
    skip_if_quick()
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([*map(str, command)], cwd=cwd, env=inherited | env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder, self.bin = folder, folder / "venv/bin"
        venv.create(self.bin.parent, symlinks=True)
        (folder / "corpus.jsonl").write_text('{"id": "a", "text": "Hello world"}\n')

    def pip(self, *arguments: object, **env: str) -> str:
        return run(sys.executable, "-m", "pip", "--python", self.bin / "python", *arguments, cwd=ROOT, **env).stdout

    def install(self, *arguments: object, **env: str) -> None:
        # The Makefile keeps its build of llama.cpp there.
        options = ["--constraint", ROOT / "requirements/dev.txt", "--find-links", DOWNLOADS / "wheels", "--no-compile"]
        self.pip("install", *options, *arguments, **env)

    def tokenmill(self, *arguments: object, code: int = 0) -> subprocess.CompletedProcess[str]:
        return run(self.bin / "tokenmill", *arguments, cwd=self.folder, code=code)

    def python(self, code: str) -> str:
        return run(self.bin / "python", "-c", code, cwd=self.folder).stdout.strip()

    def files(self, package: str) -> set[str]:
        return {name for site in self.bin.parent.glob("lib/*/site-packages") for name in files_of(site / package)}

    def tokenize(self, *flags: object) -> None:
        done = self.tokenmill("tokenize", "corpus.jsonl", "--out=out", "--overwrite", "--keep=id", "--json", *flags)
        assert json.loads(done.stdout)["engine"] == "native"
        code = "import tokenmill; data = tokenmill.open_dataset('out'); print(data[0].tolist(), data.kept(0))"
        assert self.python(code) == f"{HELLO} {{'id': 'a'}}"


def files_of(folder: Path) -> set[str]:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".so"))
    return {str(path.relative_to(folder)) for path in paths}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A git repository of the working tree, edits included, with a user's file lying in it."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for step in ("init", "add --all", "-c user.name=tests -c user.email=tests@example.com commit --message=tests"):
        run("git", *step.split(), cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    (folder / "private.jsonl").write_text("{}\n")
    return folder


@pytest.fixture(scope="module")
def dist(checkout: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=checkout)
    return folder


def test_the_api_package_needs_no_compiler(checkout: Path, fleet: Fleet, tmp_path: Path) -> None:
    env, model = Environment(tmp_path), vocabulary("llama-bpe")
    env.install("--only-binary=:all:", checkout / "api", PATH=str(env.bin))
    assert "llama" not in env.pip("freeze").replace(str(checkout), "")
    assert env.files("tokenmill") == files_of(checkout / "api/tokenmill") > {"py.typed"}
    assert not env.files("tokenmill_worker")

    metadata = json.loads(env.tokenmill("metadata", model, "--json").stdout)["metadata"]
    assert len(metadata["tokenizer.ggml.tokens"]) == 128_256
    env.tokenize("--model=llama3", "--redis", fleet.url)
    env.tokenmill("verify", "out")
    assert "Hello" in env.tokenmill("show", "out", "0").stdout
    assert "tokenize" in env.tokenmill("completion", "bash").stdout
    for needs_workers in (["encode", "Hello", "--model", model], ["worker"]):
        (line,) = env.tokenmill(*needs_workers, code=2).stderr.splitlines()
        assert "`pip install .`" in line


def test_the_source_package_holds_only_what_the_build_needs(checkout: Path, tmp_path: Path) -> None:
    run(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, cwd=checkout)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as package:
        found = {name.split("/")[1] for name in package.getnames() if not name.endswith(".md")}
    assert found == {"api", "cmake", "worker", "CMakeLists.txt", "LICENSE", "PKG-INFO", "pyproject.toml"}


@pytest.mark.extended
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("way", ["*.whl", "*.tar.gz", "git"])
def test_the_full_package_runs_the_main_job(checkout: Path, dist: Path, tmp_path: Path, way: str) -> None:
    env = Environment(tmp_path)
    env.install(f"git+{checkout.as_uri()}" if way == "git" else next(dist.glob(way)))
    for package, home in PACKAGES.items():
        assert env.files(package) == files_of(checkout / home / package) > {"py.typed"}
    env.tokenize("--model", vocabulary("llama-bpe"))
    assert "--token-file" in env.tokenmill("serve", "--help").stdout


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_each_package_replaces_the_other(checkout: Path, dist: Path, tmp_path: Path) -> None:
    env, encode = Environment(tmp_path), ["encode", "Hello world", "--json", "--model", vocabulary("llama-bpe")]
    for _ in range(2):
        env.install(checkout / "api")
        assert not env.files("tokenmill_worker")
        env.tokenmill(*encode, code=2)
        env.install(next(dist.glob("*.whl")))
        assert json.loads(env.tokenmill(*encode).stdout) == {"tokens": HELLO}
        found = f"import tokenmill\nwith tokenmill.Client() as c: print(c.count(['Hi'], model={str(encode[-1])!r}))"
        assert env.python(found) == "[2]"


@pytest.mark.extended
@pytest.mark.timeout(3600)
def test_a_folder_of_wheels_needs_no_compiler(dist: Path, tmp_path: Path) -> None:
    env, wheels = Environment(tmp_path), tmp_path / "wheels"
    wheels.mkdir()
    shutil.copy(next(dist.glob("*.whl")), wheels)
    run(sys.executable, "-m", "tools.portable_llama", wheels, cwd=ROOT)

    env.pip("install", "--only-binary=:all:", "--no-compile", *wheels.glob("*.whl"), PATH=str(env.bin))

    env.tokenize("--model", vocabulary("llama-bpe"), "--audit=1")
    model = tiny_models.decoder(tmp_path / "tiny.gguf")
    scored = env.tokenmill("score", "out", "--model", model, "--out=scored", "--json")
    assert json.loads(scored.stdout)["steps"][-1]["loss"] > 0
