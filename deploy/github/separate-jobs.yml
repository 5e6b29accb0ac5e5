# Copy to .github/workflows/. It needs no server and no cluster: see docs/separate-jobs.md.
# Make "merge" the required check, and require approval for outside contributors' workflows:
# a pull request's code runs on your runners, though with no secret and no way to save history.
name: GPU tests

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpumatrix-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # All shards, also one that is run again tomorrow, must be balanced by the same durations.
  history:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/store
          key: gpumatrix-store-${{ github.run_id }}
          restore-keys: gpumatrix-store-
      - run: mkdir -p "$RUNNER_TEMP/store" && touch "$RUNNER_TEMP/store/not-empty"
      - uses: actions/upload-artifact@v4
        with:
          name: history
          path: ${{ runner.temp }}/store
          overwrite: true
          retention-days: 7

  test:
    needs: history
    strategy:
      fail-fast: false
      matrix:
        include: # together, all that the profiles "nightly" and "gate" name
          - { runner: l4, hardware: L4, shard: 1/1 }
          - { runner: b200, hardware: B200, shard: 1/2 }
          - { runner: b200, hardware: B200, shard: 2/2 }
    runs-on: [self-hosted, "${{ matrix.runner }}"]
    timeout-minutes: 120
    env:
      HARDWARE: ${{ matrix.hardware }}
      SHARD: ${{ matrix.shard }}
      # A rerun adds a bundle, and replaces none. So it can finish a job, but not undo a failure.
      BUNDLE: bundle-${{ strategy.job-index }}-${{ github.run_attempt }}
      GPUMATRIX_IGNORE_VARIABLES: SHARD,BUNDLE # or a gate could reuse no result of the nightly
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a shallow clone has no merge base
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: history
          path: ${{ runner.temp }}/store
      - name: Use the runner's environment, which has gpumatrix and the project's dependencies
        run: echo /opt/gpumatrix/bin >> "$GITHUB_PATH"
      # A runner that keeps its disk can do without the steps for kernels: see docs/compiling.md.
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/kernels.zip
          key: kernels-${{ matrix.hardware }}-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: kernels-${{ matrix.hardware }}-${{ matrix.shard }}-
      - run: gpumatrix cache restore "$RUNNER_TEMP/kernels.zip"
      - name: Run this job's part of the nightly
        if: github.event_name != 'pull_request'
        # exec, so that a cancellation reaches gpumatrix and what has finished is kept.
        run: >-
          exec gpumatrix run --profile nightly --hardware "$HARDWARE" --shard "$SHARD"
          --store "$RUNNER_TEMP/store" --bundle "$RUNNER_TEMP/$BUNDLE.zip"
      - name: Run this job's part of the gate
        if: github.event_name == 'pull_request'
        run: >-
          exec gpumatrix gate --base "origin/$GITHUB_BASE_REF" --profile gate
          --hardware "$HARDWARE" --shard "$SHARD"
          --store "$RUNNER_TEMP/store" --bundle "$RUNNER_TEMP/$BUNDLE.zip"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: ${{ env.BUNDLE }}
          path: ${{ runner.temp }}/${{ env.BUNDLE }}.zip
      - if: always() && github.event_name != 'pull_request'
        run: gpumatrix cache save "$RUNNER_TEMP/kernels.zip" --max-size 500M
      - uses: actions/cache/save@v4
        if: always() && github.event_name != 'pull_request'
        with:
          path: ${{ runner.temp }}/kernels.zip
          key: kernels-${{ matrix.hardware }}-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}

  merge:
    needs: test
    if: always() # GitHub takes a skipped check for a passed one
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # a fork's token stays read-only, so fork-comment.yml comments there
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the release that the runners have
        env:
          PACKAGE: ${{ vars.GPUMATRIX_PACKAGE }} # what pip should install, such as a git URL
        run: pip install "$PACKAGE"
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/store
          key: gpumatrix-store-${{ github.run_id }}
          restore-keys: gpumatrix-store-
      - uses: actions/download-artifact@v4
        with:
          pattern: bundle-*
          merge-multiple: true
          path: ${{ runner.temp }}/bundles
      - name: Judge the nightly
        if: github.event_name != 'pull_request'
        run: >-
          gpumatrix merge "$RUNNER_TEMP"/bundles/*.zip --profile nightly
          --store "$RUNNER_TEMP/store" --markdown "$GITHUB_STEP_SUMMARY"
          --html "$RUNNER_TEMP/report.html"
      - name: Judge the gate
        if: github.event_name == 'pull_request'
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: >-
          gpumatrix merge "$RUNNER_TEMP"/bundles/*.zip --profile gate
          --store "$RUNNER_TEMP/store" --github-comment --html "$RUNNER_TEMP/report.html"
      - name: Prune old results
        if: always() && github.event_name != 'pull_request'
        run: gpumatrix prune --older-than 30 --store "$RUNNER_TEMP/store"
      - uses: actions/cache/save@v4
        if: always() && github.event_name != 'pull_request'
        with:
          path: ${{ runner.temp }}/store
          key: gpumatrix-store-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: ${{ runner.temp }}/report.html
          overwrite: true
