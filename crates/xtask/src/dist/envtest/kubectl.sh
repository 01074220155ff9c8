#!/bin/sh
# envtest looks for kubectl in this folder. Coracle has none of its own, so this runs the one on PATH.

# This script's folder may be on PATH too. It is taken off, or the script would run itself for ever.
others=
set -f
IFS=:
for dir in $PATH; do
  # shellcheck disable=SC3013 # Every sh that Coracle runs beside has -ef.
  [ "${dir:-.}/kubectl" -ef "$0" ] || others=${others:+$others:}${dir:-.}
done
PATH=${others:-/dev/null}

if ! command -v kubectl >/dev/null; then
  echo "error: this suite runs kubectl, which Coracle's envtest archive does not include: install kubectl on PATH" >&2
  exit 127
fi
exec kubectl "$@"
