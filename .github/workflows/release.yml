# Builds the gateway's wheels, binaries and image. It publishes nothing: the wheels and binaries
# are the run's artifacts.
name: Release builds

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gateway:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --manifest-path crates/tower-mend-gateway/Cargo.toml --out dist
      - name: Install the wheel, run it, and take the binary from it
        run: |
          python -m pip install --no-index --find-links dist tower-mend-gateway
          tower-mend-gateway --upstream http://127.0.0.1 --check
          python -m zipfile --extract dist/*.whl unpacked
          mkdir binary
          cp unpacked/*.data/scripts/* LICENSE-APACHE LICENSE-MIT binary/
          chmod +x binary/tower-mend-gateway*
          tar -czf "tower-mend-gateway-${{ matrix.target }}.tar.gz" -C binary .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            dist/*.whl
            *.tar.gz

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build -t tower-mend-gateway .
      - run: docker run --rm tower-mend-gateway --upstream https://127.0.0.1 --check
