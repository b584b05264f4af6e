name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    # As root on Debian, `.ci/run` installs what it lacks. Rust is fixed, since a newer Clippy has
    # new lints.
    container: rust:1.95-bookworm
    timeout-minutes: 90
    env:
      CARGO_TARGET_DIR: target
    steps:
      - uses: actions/checkout@v4
        with:
          # One check builds the released commit's examples.
          fetch-depth: 0
          persist-credentials: false
      - run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          apt-get update && apt-get install -y --no-install-recommends python3-venv
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
