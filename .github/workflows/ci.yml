name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # The rig takes its kernel and qemu from Debian 12.
    container:
      image: rust:1.95-bookworm
      # The served model runs in namespaces of its own, which mount file systems.
      options: --privileged
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt
      - run: .ci/run
