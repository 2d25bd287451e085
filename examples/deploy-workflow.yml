# For a project that `rankyard stack init` wrote: copy this to .github/workflows/.
# It previews each pull request, and deploys what is merged. It holds no AWS key, as it signs in by OIDC.
#
# Set the variables PULUMI_BACKEND_URL (s3://BUCKET), AWS_REGION, PREVIEW_ROLE and DEPLOY_ROLE, and the secret
# PULUMI_CONFIG_PASSPHRASE. Both roles trust token.actions.githubusercontent.com, for these subjects:
#   PREVIEW_ROLE  repo:OWNER/NAME:pull_request      ReadOnlyAccess, and writing .pulumi/locks/ in the state's bucket
#   DEPLOY_ROLE   repo:OWNER/NAME:environment:prod  an administrator's rights
name: stack

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write

env:
  PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
  PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}

jobs:
  stack:
    runs-on: ubuntu-latest
    environment: ${{ github.event_name == 'push' && 'prod' || '' }}
    # Two deploys must not overlap, and one that is cancelled leaves a lock.
    concurrency:
      group: stack-${{ github.ref }}
      cancel-in-progress: false
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: pulumi/actions@v6 # With no command, it only installs the CLI.
      # If the project has a stack-requirements.txt, install that instead.
      - run: python -m venv .venv && .venv/bin/pip install --requirement requirements.txt
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ github.event_name == 'push' && vars.DEPLOY_ROLE || vars.PREVIEW_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - name: Preview
        if: github.event_name == 'pull_request'
        shell: bash
        run: .venv/bin/rankyard stack preview prod 2>&1 | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Deploy
        if: github.event_name == 'push'
        run: .venv/bin/rankyard stack up prod --yes
