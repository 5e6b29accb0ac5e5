# Copy to .github/workflows/. The runner is a node of the Ray cluster: see docs/deploy.md.
name: GPU gate

on:
  pull_request:
  merge_group:

permissions:
  contents: read

concurrency:
  group: gpumatrix-gate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    # A pull request's code runs on the pool, so a fork's is gated only in the merge queue. A fork
    # can edit this line: also require approval for outside contributors' workflows.
    if: >-
      github.event_name == 'merge_group' ||
      github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]
    timeout-minutes: 90
    env:
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN_PATH: /etc/gpumatrix/ray-token
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a shallow clone has no merge base
          persist-credentials: false
      - name: Use the cluster's environment
        run: echo /opt/gpumatrix/bin >> "$GITHUB_PATH"
      - name: Check the matrix
        run: gpumatrix check --no-collect
      - name: Compare with the merge base
        env:
          BASE: origin/${{ github.base_ref }}
          QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
          GPUMATRIX_STORE: ${{ secrets.GPUMATRIX_STORE }}
        # The gate writes its annotations and the step summary by itself.
        run: >-
          exec gpumatrix gate --base "${QUEUE_BASE:-$BASE}" --profile gate
          --address auto --wait 600 --html "$RUNNER_TEMP/report.html"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gate
          path: ${{ runner.temp }}/report.html
