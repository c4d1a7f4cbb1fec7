name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt
      - name: The tag, Cargo.toml and the changelog name one version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml && grep -qxF "## ${GITHUB_REF_NAME#v}" CHANGELOG.md
      - run: .ci/run
      - name: Build every package, and run the aarch64 ones
        run: make test-aarch64
      - uses: actions/upload-artifact@v4
        with: { name: dist, path: dist/ }

  publish:
    needs: packages
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: dist, path: dist }
      - run: gh release create "$GITHUB_REF_NAME" dist/* --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
