PYTHON ?= python3
VENV ?= .venv
TOKENMILL_DOWNLOADS ?= $(HOME)/.cache/tokenmill-dev
export TOKENMILL_DOWNLOADS

BIN := $(VENV)/bin
WHEELS := $(TOKENMILL_DOWNLOADS)/wheels
LLAMA := $(shell grep '^llama-cpp-python==' requirements/dev.txt)
INSTALL := -m pip install --quiet --disable-pip-version-check --find-links "$(WHEELS)"
CORE := CMakeLists.txt pyproject.toml $(shell find worker/core -type f)
EDITABLE := --editable . --config-settings build-dir=build/$(notdir $(VENV)) --config-settings cmake.define.TOKENMILL_WERROR=$(if $(CI),ON,OFF)

.PHONY: demo test lint format test-extended chaos fuzz bench wheels lock clean

demo: $(VENV)/.installed
	@$(BIN)/python -m tools.demo

test: $(VENV)/.developing
	$(BIN)/python -m tests.support.programs redis-server
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.developing
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $$(git ls-files 'worker/core/*.cpp' 'worker/core/*.h' 'worker/core/kernels/*.inc')

# The trainers' own readers need PyTorch, so they get an environment of their own.
test-extended:
	$(MAKE) VENV=.venv-extended REQUIREMENTS=extended .venv-extended/.developing
	.venv-extended/bin/python -m pytest -m extended $(ARGS)

chaos: $(VENV)/.developing
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(VENV)/.developing
	$(BIN)/python $(INSTALL) --requirement requirements/fuzz.txt
	$(BIN)/python -m tools.fuzz $(or $(SECONDS_EACH),60)
	$(BIN)/python -m tests.fuzz_gguf -max_total_time=$(or $(SECONDS_EACH),60)

bench: $(VENV)/.developing
	$(BIN)/python $(INSTALL) --requirement requirements/bench.txt
	$(BIN)/python -m bench.corpora
	$(BIN)/python -m bench.tokenizing
	$(BIN)/python -m bench.inputs
	$(BIN)/python -m bench.metadata
	$(BIN)/python -m bench.queue

wheels: $(VENV)/.developing
	$(BIN)/python -m build --outdir dist .
	$(BIN)/python -m build --outdir dist api

lock: $(VENV)/.developing
	for group in dev bench fuzz; do \
	  $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
	    $$([ $$group = dev ] && echo pyproject.toml || echo --constraint requirements/dev.txt) \
	    --group $$group --output-file requirements/$$group.txt || exit; \
	done

clean:
	rm -rf .venv .venv-extended build dist demo

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Built outside pip's cache, where other projects would pick up this trimmed build.
$(WHEELS)/$(subst ==,-,$(LLAMA)).built: | $(BIN)/python
	@echo "Compiling llama.cpp. This takes about three minutes on two cores, and is done only once ..."
	@CMAKE_ARGS="-DLLAVA_BUILD=OFF -DGGML_OPENMP=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE='$(CURDIR)/cmake/lean-llama.cmake' $$CMAKE_ARGS" \
	  $(BIN)/python -m pip wheel --disable-pip-version-check --no-cache-dir --no-deps --wheel-dir "$(WHEELS)" $(LLAMA)
	@touch "$@"

$(VENV)/.installed: $(CORE) $(WHEELS)/$(subst ==,-,$(LLAMA)).built | $(BIN)/python
	@echo "Installing tokenmill into $(VENV) and compiling its core, which takes about a minute ..."
	@$(BIN)/python $(INSTALL) --constraint requirements/$(or $(REQUIREMENTS),dev).txt $(EDITABLE)
	@touch $@

$(VENV)/.developing: $(VENV)/.installed requirements/$(or $(REQUIREMENTS),dev).txt
	@echo "Installing the test tools ..."
	@$(BIN)/python $(INSTALL) --requirement requirements/$(or $(REQUIREMENTS),dev).txt
	@touch $@
