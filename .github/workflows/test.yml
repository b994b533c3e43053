name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - name: Keep line ends as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      # With CI set, a test that finds no `chromium` would fail instead of skipping.
      - name: The README's test command
        if: runner.os != 'Windows'
        run: |
          unset CI
          python3 -m venv .venv && .venv/bin/pip install -q nox && .venv/bin/nox
      - name: The same, with the folders of Windows
        if: runner.os == 'Windows'
        shell: bash
        run: |
          unset CI
          python -m venv .venv && .venv/Scripts/pip install -q nox && .venv/Scripts/nox
