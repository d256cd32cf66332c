# This workflow passes actionlint, but has never run.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binary:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, os: linux, arch: amd64}
          - {runner: ubuntu-24.04-arm, os: linux, arch: arm64}
          - {runner: macos-15-intel, os: darwin, arch: amd64}
          - {runner: macos-15, os: darwin, arch: arm64}
          - {runner: windows-2025, os: windows, arch: amd64}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      # The assembler that aws-lc needs is not on the Windows runner.
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95.0 && mkdir out
      - if: matrix.os == 'linux'
        run: .ci/build-static "$ARCH" out/webhook-gate
      - if: matrix.os != 'linux'
        run: cargo install --locked --profile dist --path . --root build && cp build/bin/* out/
      - name: The binary has the tag's version, and gates a fixture
        run: |
          test "$(out/webhook-gate --version)" = "webhook-gate ${GITHUB_REF_NAME#v}"
          out/webhook-gate <fixtures/operator.yaml | out/webhook-gate check --require-gate
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.arch }}
          path: out/*

  image:
    needs: binary
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: docker/setup-buildx-action@v3
      - name: Build and push to this repository's own registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login "${image%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx build --platform linux/amd64,linux/arm64 --push --tag "$image:${GITHUB_REF_NAME#v}" \
            --build-arg "VERSION=${GITHUB_REF_NAME#v}" --build-arg "REVISION=$GITHUB_SHA" \
            --build-arg "SOURCE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .

  publish:
    needs: [binary, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: built
      - name: Binaries, Helm 4 plugin archives and checksums
        env:
          # Without this secret, the archives are not signed.
          PLUGIN_SIGNING_KEY: ${{ secrets.PLUGIN_SIGNING_KEY }}
          PLUGIN_SIGNING_PASSPHRASE: ${{ secrets.PLUGIN_SIGNING_PASSPHRASE }}
        run: |
          version=${GITHUB_REF_NAME#v}
          mkdir dist
          for binary in built/*/webhook-gate*; do
            platform=$(basename "$(dirname "$binary")")
            cp "$binary" "dist/webhook-gate-$version-$platform${binary##*/webhook-gate}"
            .ci/package-plugin "$binary" "$version" "dist/webhook-gate-$version-$platform.tgz"
          done
          cd dist
          sha256sum webhook-gate-* >SHA256SUMS
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
