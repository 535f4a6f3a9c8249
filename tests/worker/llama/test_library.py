"""libllama is found where each way of installing puts it."""

import shutil
import sys

import pytest

from tests.support.cli import tokenmill
from tokenmill_worker.llama import library_path
from tools.llama_source import vocabulary

ENCODE = ["encode", "Hello world", "--model", vocabulary("gpt-2"), "--engine", "llama.cpp"]


def test_the_variable_names_its_folder(tmp_path):
    missing = tokenmill(*ENCODE, env={"LLAMA_CPP_LIB_PATH": str(tmp_path / "lib")}, code=1)
    assert f"{tmp_path}/lib/libllama" in missing.stderr
    shutil.copytree(library_path().parent, tmp_path / "lib")
    assert tokenmill(*ENCODE, env={"LLAMA_CPP_LIB_PATH": str(tmp_path / "lib")}).stdout.split() == ["15496", "995"]


@pytest.mark.parametrize("has_its_own", [False, True])
def test_conda_keeps_it_in_the_environment(tmp_path, monkeypatch, has_its_own):
    name = library_path().name
    own, conda = tmp_path / "site/llama_cpp/lib" / name, tmp_path / "lib" / name
    for path in (tmp_path / "site/llama_cpp/__init__.py", conda, *[own] * has_its_own):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.delitem(sys.modules, "llama_cpp", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert library_path() == (own if has_its_own else conda)
