# A tag such as v0.2.0 makes a draft release with the wheels and the source distribution.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        kind: [x86_64, aarch64, source]
    steps:
      - uses: actions/checkout@v4
      - run: scripts/wheel ${{ matrix.kind }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.kind }}
          path: dist/
          if-no-files-found: error

  try:
    needs: build
    strategy:
      matrix:
        include:
          - { kind: x86_64, runner: ubuntu-22.04 }
          - { kind: aarch64, runner: ubuntu-22.04-arm }
          - { kind: source, runner: ubuntu-22.04 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.kind }}
          path: dist
      - name: Install it, and run two workers
        run: |
          python3 -m venv venv
          venv/bin/pip install dist/*
          test "$(venv/bin/ddplaunch --nproc-per-node 2 printenv RANK | sort | xargs)" = "0 1"
      - name: Compare its version with the tag
        if: github.ref_type == 'tag'
        run: test "$(venv/bin/ddplaunch --version)" = "ddplaunch ${GITHUB_REF_NAME#v}"

  draft:
    needs: try
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: |
          awk '/^## / { sections++; next } sections == 1' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file notes.md dist/*
        env:
          GH_TOKEN: ${{ github.token }}
