name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  lowest-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/lowest

  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # Hosted Macs have no GPU for OpenCL, and only the Intel ones have a CPU device.
        system: [windows-latest, macos-15-intel, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y pocl-opencl-icd
      - run: python -m pip install ".[test]"
      - name: Register the CPU runtime
        # The runner is an administrator, for whom Windows ignores OCL_ICD_FILENAMES.
        if: runner.os == 'Windows'
        shell: pwsh
        run: |
          $runtime = python -c "from darkcl.device.drivers import pip_runtime; print(pip_runtime())"
          reg add HKLM\SOFTWARE\Khronos\OpenCL\Vendors /v $runtime /t REG_DWORD /d 0 /f
      - run: darkcl devices
      - run: python -m pytest -n auto

  portability:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runtime: pocl, packages: pocl-opencl-icd }
          - { runtime: rusticl, packages: mesa-opencl-icd }
          - { runtime: oclgrind, packages: oclgrind clang }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y ${{ matrix.packages }}
      - run: python -m pip install ".[test]"
      - run: .ci/portability ${{ matrix.runtime }}
