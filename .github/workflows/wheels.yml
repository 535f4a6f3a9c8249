name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist --outdir dist .
      - run: pipx run build --outdir dist/api api
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: api
          path: dist/api

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install 'cibuildwheel==4.*'
      - run: cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl

  llama:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install 'cibuildwheel==4.*'
      - name: Unpack the pinned llama-cpp-python
        run: |
          python -c 'import shutil, tools.llama_source as source; shutil.copytree(source.llama_source().parents[1], "llama")'
      # Its wheel serves every Python, so one build is enough.
      - run: cibuildwheel llama --output-dir dist
        env:
          CIBW_BUILD: cp312-*
          CIBW_SKIP: "*musllinux*"
          CIBW_ENVIRONMENT_LINUX: CMAKE_ARGS=-C/project/cmake/portable-llama.cmake
          CIBW_ENVIRONMENT_MACOS: CMAKE_ARGS=-C${{ github.workspace }}/cmake/portable-llama.cmake MACOSX_DEPLOYMENT_TARGET=13.3
          CIBW_REPAIR_WHEEL_COMMAND_LINUX: LD_LIBRARY_PATH=/project/llama/llama_cpp/lib auditwheel repair -w {dest_dir} {wheel}
          CIBW_REPAIR_WHEEL_COMMAND_MACOS: ""
      - uses: actions/upload-artifact@v4
        with:
          name: llama-${{ matrix.os }}
          path: dist/*.whl
