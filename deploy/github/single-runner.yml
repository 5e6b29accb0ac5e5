# Copy to .github/workflows/. One runner with GPUs does everything: see docs/separate-jobs.md.
# Require approval for outside contributors' workflows: a pull request's code runs on the runner.
name: GPU tests on one runner

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read
  pull-requests: write # a fork's token stays read-only

concurrency:
  group: gpumatrix-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: [self-hosted, linux]
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a shallow clone has no merge base
          persist-credentials: false
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/store
          key: gpumatrix-store-${{ github.run_id }}
          restore-keys: gpumatrix-store-
      - name: Use the runner's environment, which has gpumatrix and the project's dependencies
        run: echo /opt/gpumatrix/bin >> "$GITHUB_PATH"
      # A runner that keeps its disk can do without the steps for kernels: see docs/compiling.md.
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/kernels.zip
          key: kernels-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: kernels-
      - run: gpumatrix cache restore "$RUNNER_TEMP/kernels.zip"
      - name: Run the nightly
        if: github.event_name != 'pull_request'
        # exec, so that a cancellation reaches gpumatrix and what has finished is stored.
        run: >-
          exec gpumatrix run --profile nightly --store "$RUNNER_TEMP/store" --bisect-budget 900
          --markdown "$GITHUB_STEP_SUMMARY" --html "$RUNNER_TEMP/report.html"
      - name: Compare with the merge base
        if: github.event_name == 'pull_request'
        run: >-
          exec gpumatrix gate --base "origin/$GITHUB_BASE_REF" --profile gate
          --store "$RUNNER_TEMP/store" --html "$RUNNER_TEMP/report.html"
      - name: Comment on the pull request # a step of its own, so that the tests lack the token
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: gpumatrix report --profile gate --store "$RUNNER_TEMP/store" --github-comment --quiet
      - if: always() && github.event_name != 'pull_request'
        run: gpumatrix cache save "$RUNNER_TEMP/kernels.zip" --max-size 500M
      - uses: actions/cache/save@v4
        if: always() && github.event_name != 'pull_request'
        with:
          path: ${{ runner.temp }}/kernels.zip
          key: kernels-${{ github.run_id }}-${{ github.run_attempt }}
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
