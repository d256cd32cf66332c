# The project's tasks. CONTRIBUTING.md says what each needs, and `.ci/run` runs them all.

set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

# The program that the Python tests run. `just binary` builds it.
export WEBHOOK_GATE := env("WEBHOOK_GATE", justfile_directory() / "target/webhook-gate")

[private]
default:
    @just --list --unsorted

# Format the Rust and the Python code
fmt:
    cargo fmt
    ruff format tests

# Every check that runs none of the code
lint:
    .ci/lint
    cargo deny --locked check bans sources
    ruff check tests
    ruff format --check tests
    mypy --cache-dir /dev/null tests/harness.py tests/bench tests/lab/*.py
    actionlint

# Look the dependencies up in the RustSec database, which needs the network
audit:
    cargo deny --locked check advisories

# The Rust tests that need neither the corpus nor root
quick *arguments:
    cargo test --locked "$@"

# All Rust tests. They need root, and the corpus in $WEBHOOK_GATE_CORPUS
test *arguments:
    cargo test --locked "$@" -- --include-ignored

# Build the program for the Python tests: a debug build, linked statically as the image's is
binary:
    cargo rustc -q --locked --bin webhook-gate -- -C target-feature=+crt-static -C strip=symbols
    cp target/debug/webhook-gate target/webhook-gate

# The tests with the real helm, kustomize, flux and pre-commit, and no cluster
fleet-tests *arguments:
    tests/fleet/run -q "$@"

# The tests on a real one-node cluster. They need root
cluster-tests *arguments:
    tests/cluster/run -q "$@"

# The gate's scenarios on a real cluster, each in one combination. They need root
gate-scenarios:
    tests/lab/gate-scenarios "$WEBHOOK_GATE"

# The same for `webhook-gate helm`
helm-scenarios:
    tests/lab/helm-scenarios "$WEBHOOK_GATE"

# Write the generated docs again: the reference of findings, and the config file's schema
docs:
    cp templates/rules.md docs/checks.md
    UPDATE_SCHEMA=1 cargo test --locked --lib settings::tests

# Fuzz `splitter` or `editor`. It needs cargo-fuzz and a nightly toolchain
fuzz target seconds="60":
    cargo +nightly fuzz run --fuzz-dir tests/fuzz "$1" -- -dict=tests/fuzz/yaml.dict -max_total_time="$2"
