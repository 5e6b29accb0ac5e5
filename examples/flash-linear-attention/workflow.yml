name: H100

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: h100-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        variant: [triton, backends]
    runs-on: [self-hosted, nvidia-h100-1]
    timeout-minutes: 360
    env:
      VARIANT: ${{ matrix.variant }}
      BUNDLE: bundle-${{ matrix.variant }}-${{ github.run_attempt }}
      GPUMATRIX_IGNORE_VARIABLES: BUNDLE
    steps:
      - &checkout
        uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - &history
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/store
          key: gpumatrix-store-${{ github.run_id }}
          restore-keys: gpumatrix-store-
      - &environment
        run: echo "$HOME/miniforge3/envs/pytorch_2_12/bin" >> "$GITHUB_PATH"
      - if: github.event_name == 'push'
        run: >-
          exec gpumatrix run --profile current --variant "$VARIANT"
          --store "$RUNNER_TEMP/store" --bundle "$RUNNER_TEMP/$BUNDLE.zip"
      - if: github.event_name == 'pull_request'
        run: >-
          exec gpumatrix gate --base "origin/$GITHUB_BASE_REF" --profile current
          --variant "$VARIANT" --store "$RUNNER_TEMP/store" --bundle "$RUNNER_TEMP/$BUNDLE.zip"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: ${{ env.BUNDLE }}
          path: ${{ runner.temp }}/${{ env.BUNDLE }}.zip

  merge:
    needs: test
    if: always()
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - *checkout
      - *history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - env:
          PACKAGE: ${{ vars.GPUMATRIX_PACKAGE }}
        run: pip install "$PACKAGE"
      - uses: actions/download-artifact@v4
        with:
          pattern: bundle-*
          merge-multiple: true
          path: ${{ runner.temp }}/bundles
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: >-
          gpumatrix merge "$RUNNER_TEMP"/bundles/*.zip --profile current
          --store "$RUNNER_TEMP/store" --github-comment
      - if: always() && github.event_name == 'push'
        run: gpumatrix prune --older-than 14 --store "$RUNNER_TEMP/store"
      - uses: actions/cache/save@v4
        if: always() && github.event_name == 'push'
        with:
          path: ${{ runner.temp }}/store
          key: gpumatrix-store-${{ github.run_id }}-${{ github.run_attempt }}

  # Only after PyTorch 2.12 has passed, and one of the environment's required reviewers agrees.
  torch27:
    needs: merge
    if: github.event_name == 'pull_request'
    environment: torch27
    runs-on: [self-hosted, nvidia-h100-1]
    timeout-minutes: 360
    steps:
      - *checkout
      - *environment
      - run: exec gpumatrix gate --base "origin/$GITHUB_BASE_REF" --profile torch27
