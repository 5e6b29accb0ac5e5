name: GPU

on:
  pull_request:
    branches: [main]
  merge_group:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpu-${{ github.ref }}
  cancel-in-progress: true

env:
  PACKAGE: ${{ vars.GPUMATRIX_PACKAGE }}
  BASE: ${{ github.event.merge_group.base_sha || github.event.pull_request.base.sha }}

jobs:
  nvidia:
    if: github.event_name == 'merge_group'
    strategy:
      fail-fast: false
      matrix:
        suite: [correctness, convergence]
        variant: [newest, transformers-452]
    runs-on: [self-hosted, h100]
    timeout-minutes: 90
    env:
      SUITE: ${{ matrix.suite }}
      VARIANT: ${{ matrix.variant }}
      BUNDLE: bundle-${{ strategy.job-index }}-${{ github.run_attempt }}
    steps:
      - &checkout
        uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - &python
        uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - &install
        run: pip install uv "$PACKAGE"
      - name: Make the tests' environment
        run: |
          uv venv --python 3.12 ".venvs/$VARIANT"
          uv pip install --python ".venvs/$VARIANT" --editable '.[dev]'
      - if: matrix.variant == 'transformers-452'
        run: uv pip install --python ".venvs/$VARIANT" transformers==4.52.0
      - run: >-
          exec gpumatrix gate --base "$BASE" --profile nvidia --suite "$SUITE"
          --variant "$VARIANT" --bundle "$RUNNER_TEMP/$BUNDLE.zip"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: ${{ env.BUNDLE }}
          path: ${{ runner.temp }}/${{ env.BUNDLE }}.zip

  merge:
    needs: nvidia
    if: always() && github.event_name == 'merge_group'
    runs-on: ubuntu-latest
    steps:
      - *checkout
      - *python
      - *install
      - uses: actions/download-artifact@v4
        with:
          pattern: bundle-*
          merge-multiple: true
          path: ${{ runner.temp }}/bundles
      - run: gpumatrix merge "$RUNNER_TEMP"/bundles/*.zip --profile nvidia

  amd:
    runs-on: [self-hosted, linux-mi300-gpu-1]
    steps:
      - *checkout
      - *python
      - *install
      - name: Make the tests' environment
        run: |
          uv venv --python 3.10 .venvs/newest
          uv pip install --python .venvs/newest --torch-backend rocm7.1 torch torchvision
          uv pip install --python .venvs/newest --editable '.[dev]'
      - if: env.BASE != ''
        run: exec gpumatrix gate --base "$BASE" --profile amd
      - if: env.BASE == ''
        run: exec gpumatrix run --profile amd --markdown "$GITHUB_STEP_SUMMARY"
