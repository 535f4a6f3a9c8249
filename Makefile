PYTHON ?= python3
VENV ?= .venv
GROUP ?= dev
FUZZ_SECONDS ?= 60
HAS_GPU := $(shell test -e /dev/nvidiactl && echo yes)
CUDA_ARCHITECTURES ?= $(if $(HAS_GPU),native,75-real;80-real;86-real;89-real;90;120a-real)
TOKENMILL_DOWNLOADS ?= $(HOME)/.cache/tokenmill-dev
export TOKENMILL_DOWNLOADS
# The tests start thousands of processes, which must not each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
WHEELS := $(TOKENMILL_DOWNLOADS)/wheels
LLAMA := $(shell grep '^llama-cpp-python==' requirements/dev.txt)
INSTALL := -m pip install --quiet --disable-pip-version-check --find-links "$(WHEELS)"
CORE := CMakeLists.txt pyproject.toml $(shell find worker/core -type f)
EDITABLE := --editable . --config-settings build-dir=build/$(notdir $(VENV)) --config-settings cmake.define.TOKENMILL_WERROR=$(if $(CI),ON,OFF)
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --group
# Each process starts with a stretch of neighbouring tests, so few fixtures are made twice. ARGS=-n0 runs one process.
PYTEST := -m pytest --numprocesses logical --maxprocesses 8 --dist worksteal
# CUDA=ON prepares on a machine with no GPU for one that has, as on a cluster.
CUDA ?= $(if $(HAS_GPU),ON,OFF)
GPU_ENVIRONMENT := $(if $(filter ON,$(CUDA)),cuda,extended)

.PHONY: demo quick test lint format extended-environment test-extended cuda-environment prepare-gpu test-gpu test-deploy chaos fuzz bench bench-chats wheels lock clean

demo: $(VENV)/.installed
	@$(BIN)/python -m tools.demo

# It ends by naming the tests that should be marked `slow`.
quick: $(VENV)/.developing
	QUICK_TESTS=1 $(BIN)/python $(PYTEST) -m 'not extended and not slow' --durations 10 --durations-min 2 $(ARGS)

test: $(VENV)/.developing
	$(BIN)/python -m tests.support.programs redis-server
	$(BIN)/python $(PYTEST) $(ARGS)

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.developing
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $$(git ls-files 'worker/core/*.cpp' 'worker/core/*.h' 'worker/core/kernels/*.inc' 'tests/fuzz/*.cpp')

# The trainers' own readers need PyTorch, so they get an environment of their own.
extended-environment:
	$(MAKE) VENV=.venv-extended GROUP=extended .venv-extended/.developing

# transformers holds that environment to tokenizers 0.x, so the real files are tried under version 1 as well.
# Each core has a test process already, so PyTorch gets one thread.
test-extended: extended-environment $(VENV)/.developing
	OMP_NUM_THREADS=1 .venv-extended/bin/python $(PYTEST) -m extended --ignore tests/gpu $(ARGS)
	$(if $(ARGS),,$(VENV)/bin/python $(PYTEST) -m extended tests/worker/tokenizer/huggingface/test_real_tokenizers.py)

cuda-environment:
	CMAKE_ARGS="-C'$(CURDIR)/cmake/portable-llama.cmake' -DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES) $$CMAKE_ARGS" \
	  $(MAKE) VENV=.venv-cuda GROUP=extended WHEELS="$(WHEELS)-cuda" .venv-cuda/.developing

# All of test-gpu that needs a network. Once done, it fetches nothing again.
prepare-gpu: $(GPU_ENVIRONMENT)-environment
	.venv-$(GPU_ENVIRONMENT)/bin/python -m bench.gpu --prepare

test-gpu: prepare-gpu
	HF_HUB_OFFLINE=1 .venv-$(GPU_ENVIRONMENT)/bin/python -m pytest -m extended -rs tests/gpu
	HF_HUB_OFFLINE=1 .venv-$(GPU_ENVIRONMENT)/bin/python -m bench.gpu $(ARGS)

# ARGS=--pull takes the base images from their registry. Other ARGS go to pytest.
test-deploy: $(VENV)/.developing
	$(BIN)/python -m tests.deploy.containers $(ARGS)

bench-chats: extended-environment
	.venv-extended/bin/python -m bench.chats

chaos: $(VENV)/.developing
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(VENV)/.developing
	$(BIN)/python $(INSTALL) --constraint requirements/fuzz.txt --group fuzz
	$(BIN)/python -m tools.fuzz $(FUZZ_SECONDS)
	$(BIN)/python -m tests.fuzz_gguf -max_total_time=$(FUZZ_SECONDS)

bench: $(VENV)/.developing extended-environment
	$(BIN)/python $(INSTALL) --constraint requirements/bench.txt --group bench
	$(BIN)/python -m bench.corpora
	$(BIN)/python -m bench.tokenizing
	$(BIN)/python -m bench.models
	$(BIN)/python -m bench.library
	$(BIN)/python -m bench.every_call
	$(BIN)/python -m bench.clients
	$(BIN)/python -m bench.inputs
	$(BIN)/python -m bench.exports
	.venv-extended/bin/python -m bench.curating
	.venv-extended/bin/python -m bench.filtering
	$(BIN)/python -m bench.stripping
	.venv-extended/bin/python $(INSTALL) --upgrade --no-deps --target build/litdata --group litdata
	PYTHONPATH=build/litdata .venv-extended/bin/python -m bench.batches
	.venv-extended/bin/python -m bench.weights
	$(BIN)/python -m bench.weights_host
	$(BIN)/python -m bench.metadata
	$(BIN)/python -m bench.queue
	$(BIN)/python -m bench.serving

wheels: $(VENV)/.developing
	$(BIN)/python -m build --outdir dist .
	$(BIN)/python -m build --outdir dist/api api
	$(BIN)/python -m tools.portable_llama dist

lock: $(VENV)/.developing
	$(LOCK) dev --output-file requirements/dev.txt pyproject.toml
	$(LOCK) bench --output-file requirements/bench.txt --constraint requirements/dev.txt
	$(LOCK) fuzz --output-file requirements/fuzz.txt --constraint requirements/dev.txt
	$(LOCK) extended --output-file requirements/extended.txt pyproject.toml

clean:
	rm -rf .venv .venv-extended .venv-cuda build dist demo

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "pip>=25.1"

# Built outside pip's cache, where other projects would pick up this trimmed build.
$(WHEELS)/$(subst ==,-,$(LLAMA)).built: | $(BIN)/python
	@echo "Compiling llama.cpp. This takes about three minutes on two cores, and is done only once ..."
	@CMAKE_ARGS="-DLLAVA_BUILD=OFF -DGGML_OPENMP=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE='$(CURDIR)/cmake/lean-llama.cmake' $$CMAKE_ARGS" \
	  $(BIN)/python -m pip wheel --disable-pip-version-check --no-cache-dir --no-deps --wheel-dir "$(WHEELS)" $(LLAMA)
	@touch "$@"

$(VENV)/.installed: $(CORE) $(WHEELS)/$(subst ==,-,$(LLAMA)).built | $(BIN)/python
	@echo "Installing tokenmill into $(VENV) and compiling its core, which takes about a minute ..."
	@$(BIN)/python $(INSTALL) --constraint requirements/$(GROUP).txt $(EDITABLE)
	@touch $@

$(VENV)/.developing: $(VENV)/.installed requirements/$(GROUP).txt
	@echo "Installing the test tools ..."
	@$(BIN)/python $(INSTALL) --constraint requirements/$(GROUP).txt --group $(GROUP)
	@touch $@
