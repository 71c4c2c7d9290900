# A GitHub Actions workflow that keeps model.onnx tuned, and fails a change that makes it slower
# or wrong. Beside the model, commit inputs.npz and the expected.npz that your framework gives for it.
# Copy it to .github/workflows/, and set the repository variable TUNE_GIT_URL to tune's source.
name: speed

on:
  push:
    branches: [main]
  pull_request:

env:
  # Hosted runners differ, so the code is for what they all have.
  TARGET: llvm -mcpu=core-avx2
  THREADS: 2
  BUDGET: --time=2m
  TOLERANCE: 10%
  MAX_ERROR: 1e-3

jobs:
  speed:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4

      # A cache cannot be overwritten, so each run saves its own and restores the newest.
      - uses: actions/cache/restore@v4
        with:
          path: .tune
          key: tune-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tune-

      - name: Install tune
        env:
          TUNE_GIT_URL: ${{ vars.TUNE_GIT_URL }}
        run: |
          cargo install --locked --git "$TUNE_GIT_URL" --root .tune tensor-tune
          echo "$PWD/.tune/bin" >> "$GITHUB_PATH"

      - name: Tune the tasks that the log lacks
        run: |
          tune model.onnx --target "$TARGET" --threads "$THREADS" --log .tune/log.jsonl --only-new "$BUDGET"

      - name: Build
        run: |
          tune build model.onnx --target "$TARGET" --threads "$THREADS" --log .tune/log.jsonl --strict -o out/libmodel.so

      - name: Check the answers
        id: answers
        run: |
          tune run out/libmodel.so --inputs inputs.npz --expect expected.npz --tolerance "$MAX_ERROR"

      # Both libraries are timed in turn on this runner, so its speed does not matter.
      - name: Compare with the last library from main
        run: |
          baseline=$(test -e .tune/libmodel.so && echo .tune/libmodel.so || echo out/libmodel.so)
          tune bench out/libmodel.so --baseline "$baseline" --tolerance "$TOLERANCE" --markdown "$GITHUB_STEP_SUMMARY" -o out/speed.json

      # A slowdown or a new shape that was merged has been accepted, and must not fail every later change.
      - name: Keep this library as the baseline
        if: ${{ !cancelled() && steps.answers.outcome == 'success' && github.ref == 'refs/heads/main' }}
        run: |
          cp out/libmodel.so .tune/libmodel.so

      # The tuning is kept even if the gate failed.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: .tune
          key: tune-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: library
          path: out
