#!/bin/sh
# Records each tickets file against the model in CAPRT_MODEL. `caprt` must be on PATH.
set -eu
: "${CAPRT_MODEL:?set it, and OPENAI_BASE_URL or OPENAI_API_KEY, to the model to record}"
here=$(cd "$(dirname "$0")" && pwd)

# The runs and their refunds go to a folder that is thrown away.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export CAPRT_STATE_DIR="$scratch/state"

for name in tickets large_refund; do
    # With no terminal to ask on, a large refund parks the run, which is status 3.
    caprt run "$here/triage.yaml" --input "$here/$name.json" --run-id "$name" </dev/null || [ $? = 3 ]
    caprt export "$name" --format recording -o "$here/$name.recording.jsonl"
done
