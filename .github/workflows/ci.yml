name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The tests fetch their servers from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/tokenmill-dev
          key: downloads-${{ hashFiles('requirements/dev.txt', 'cmake/*', 'tests/support/programs.py') }}
      - run: bash .ci/run
        env:
          # The cached llama.cpp must run on the next machine too.
          CMAKE_ARGS: -DGGML_NATIVE=OFF

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      COMPOSE_FILE: deploy/compose/compose.yaml
    steps:
      - uses: actions/checkout@v5
      - name: Build the image and run a job through Compose
        run: |
          data=$(mktemp -d)
          cp "$(python3 tools/llama_source.py llama-bpe)" "$data/model.gguf"
          echo '{"text": "Hello world"}' > "$data/corpus.jsonl"
          cat > deploy/compose/.env <<END
          TOKENMILL_DATA=$data
          TOKENMILL_USER=$(id -u):$(id -g)
          TOKENMILL_MODEL=$data/model.gguf
          TOKENMILL_MODEL_NAME=llama3
          TOKENMILL_REDIS_PASSWORD=$(openssl rand -hex 24)
          TOKENMILL_SERVE_TOKEN=$(openssl rand -hex 24)
          END
          docker compose up --detach --build --scale worker=2
          docker compose run --rm -T worker tokenize "$data/corpus.jsonl" --model llama3 --out "$data/out"
          jq --exit-status '.tokens == 3' "$data/out/manifest.json"
      - if: failure()
        run: docker compose logs
