#!/usr/bin/env bash
# Pins the image's packages from pyproject.toml. Pass --upgrade to move to their newest versions.
set -euo pipefail
cd "$(dirname "$0")/../.."
lock() {
  uv pip compile --quiet --python-version 3.11 --python-platform linux --no-annotate \
    --custom-compile-command deploy/image/lock.sh "$@"
}
lock pyproject.toml --extra s3 --extra gcs --extra gpu -o deploy/image/requirements.txt "$@"
echo hatchling | lock - -o deploy/image/build-requirements.txt "$@"
