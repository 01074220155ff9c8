# A tag such as v0.1.0 builds, tries and publishes a release. A run by hand does all but publish.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  CORACLE_DOWNLOAD_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that the tag names the workspace's version
        if: github.ref_type == 'tag'
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: cargo xtask dist

      - name: Install the archive
        uses: ./
        with:
          download-url: target/dist
      - name: Run a Deployment with the archive's program
        run: |
          coracle run --manifests examples/walkthroughs/web.yaml -- sh -c 'coracle settle && coracle object get deployment/web' >web.json
          jq --exit-status '.status.readyReplicas == .spec.replicas' web.json
      - name: Run tests of the Python kit with the wheel
        run: |
          python -m pip install target/dist/*.whl pytest
          cp python/tests/test_simulation.py "$RUNNER_TEMP"
          cd "$RUNNER_TEMP"
          python -m pytest test_simulation.py

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            target/dist/*.tar.gz
            target/dist/*.whl
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v5
        with:
          path: target/dist
          merge-multiple: true
      - run: cargo xtask dist --reindex
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          awk '/^## / { sections++; next } sections == 1' CHANGELOG.md >"$RUNNER_TEMP/notes.md"
          gh release create "$GITHUB_REF_NAME" target/dist/* --verify-tag --prerelease="$PRERELEASE" \
            --title "Coracle ${GITHUB_REF_NAME#v}" --notes-file "$RUNNER_TEMP/notes.md"
