# Copy to .github/workflows/, beside separate-jobs.yml: see docs/pull-requests.md.
# A fork's token cannot comment, so this merges its bundles again, as data, with a token that can.
# Never check out or run the fork's code here, and never save the store.
name: Comment on a fork's pull request

on:
  workflow_run:
    workflows: [GPU tests]
    types: [completed]

permissions:
  actions: read
  contents: read
  pull-requests: write

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      github.event.workflow_run.conclusion != 'cancelled' &&
      github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4 # the default branch, for its matrix
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the release that the runners have
        env:
          PACKAGE: ${{ vars.GPUMATRIX_PACKAGE }}
        run: pip install "$PACKAGE"
      # The event names no pull request of a fork, and a number in an artifact could be anybody's.
      - name: Find the open pull request whose latest commit was tested
        id: find
        env:
          GH_TOKEN: ${{ github.token }}
          OWNER: ${{ github.event.workflow_run.head_repository.owner.login }}
          BRANCH: ${{ github.event.workflow_run.head_branch }}
          COMMIT: ${{ github.event.workflow_run.head_sha }}
        run: |
          number=$(gh api --method GET "repos/$GITHUB_REPOSITORY/pulls" -f "head=$OWNER:$BRANCH" \
            --jq 'map(select(.head.sha == env.COMMIT)) | .[0].number // empty')
          echo "number=$number" >> "$GITHUB_OUTPUT"
      - uses: actions/download-artifact@v4
        if: steps.find.outputs.number
        with:
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
          pattern: bundle-*
          merge-multiple: true
          path: ${{ runner.temp }}/bundles
      - name: Comment
        if: steps.find.outputs.number
        continue-on-error: true # the verdict belongs to the pull request's own check
        env:
          GITHUB_TOKEN: ${{ github.token }}
          GPUMATRIX_PULL_REQUEST: ${{ steps.find.outputs.number }}
        run: >-
          gpumatrix merge "$RUNNER_TEMP"/bundles/*.zip --profile gate
          --store "$RUNNER_TEMP/store" --github-comment
