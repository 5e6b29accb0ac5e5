# Copy to .github/workflows/. The runner is a node of the Ray cluster: see docs/deploy.md.
name: GPU nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpumatrix-nightly

jobs:
  nightly:
    runs-on: [self-hosted, linux]
    timeout-minutes: 300
    env:
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN_PATH: /etc/gpumatrix/ray-token
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a shallow clone has no commits to bisect
          persist-credentials: false
      - name: Use the cluster's environment
        run: echo /opt/gpumatrix/bin >> "$GITHUB_PATH"
      - name: Run the matrix
        env:
          GPUMATRIX_STORE: ${{ secrets.GPUMATRIX_STORE }}
        # exec, so that a cancellation reaches gpumatrix and what has finished is stored.
        run: >-
          exec gpumatrix run --profile nightly --address auto --wait 900 --bisect-budget 900
          --markdown "$GITHUB_STEP_SUMMARY" --junit "$RUNNER_TEMP/junit.xml"
          --html "$RUNNER_TEMP/report.html"
      - name: Lint the matrix
        if: ${{ !cancelled() }}
        run: gpumatrix check --address auto
      - name: Prune old results
        if: ${{ !cancelled() }}
        env:
          GPUMATRIX_STORE: ${{ secrets.GPUMATRIX_STORE }}
        run: gpumatrix prune --older-than 90
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: nightly
          path: |
            ${{ runner.temp }}/junit.xml
            ${{ runner.temp }}/report.html
