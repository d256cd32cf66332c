# The checks that need no cluster. This workflow passes actionlint, but has never run.
name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: .ci/lint
      - run: cargo test --locked
      - run: pipx run ruff check tests && pipx run ruff format --check tests
