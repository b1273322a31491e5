# NOT TESTED on GitHub. It passes actionlint, and its shell steps have been run locally.
#
# Runs the repository's signed alibi.toml, reports the diff, and uploads the agent's patch in a sealed bundle.
#
#   vars.ALIBI_REPOSITORY   The git URL of alibi.
#   vars.ALIBI_SIGNER       The public key that signed the manifest. An edited manifest does not run.
#   secrets.ALIBI_RUN_KEY   A private SSH key without a passphrase, which seals the run.
#
# To apply the patch: alibi verify run.alibi --signer KEY.pub && alibi apply run.alibi --to .
name: agent
on: workflow_dispatch
permissions:
  contents: read
  security-events: write
jobs:
  run:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install alibi
        env:
          REPOSITORY: ${{ vars.ALIBI_REPOSITORY }}
          SIGNER: ${{ vars.ALIBI_SIGNER }}
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends clang mmdebstrap qemu-system-x86 uidmap
          sudo chown "$USER" /dev/kvm
          rustup update stable
          cargo install --locked --git "$REPOSITORY" alibi
          echo "$SIGNER" >"$RUNNER_TEMP/signer.pub"
          alibi trust "$RUNNER_TEMP/signer.pub"
      # The key is written after the build, whose scripts have no need for it.
      - name: Install the key that seals the run
        env:
          RUN_KEY: ${{ secrets.ALIBI_RUN_KEY }}
        run: |
          (umask 077 && printf '%s\n' "${RUN_KEY:?set the secret ALIBI_RUN_KEY}" >"$RUNNER_TEMP/key")
          echo "ALIBI_KEY=$RUNNER_TEMP/key" >>"$GITHUB_ENV"
      - name: Run the agent
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        # Keep the agent's output out of the job log, where a line could be interpreted as a workflow command.
        run: alibi run >/dev/null 2>"$RUNNER_TEMP/errors.txt"
      - name: Export the evidence and the patch
        if: ${{ !cancelled() }}
        run: |
          alibi export last --format markdown >>"$GITHUB_STEP_SUMMARY"
          for format in html sarif; do
            alibi export last --format "$format" -o "$RUNNER_TEMP/run.$format"
          done
          alibi export last --format bundle --with content -o "$RUNNER_TEMP/run.alibi"
          alibi patch last >"$RUNNER_TEMP/run.patch"
      - name: Compare the transcript with the evidence
        if: ${{ !cancelled() }}
        run: alibi diff last >/dev/null
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: evidence
          path: |
            ${{ runner.temp }}/run.*
            ${{ runner.temp }}/errors.txt
      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() }}
        with:
          sarif_file: ${{ runner.temp }}/run.sarif
