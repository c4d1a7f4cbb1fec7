#!/bin/bash
# Usage: timed-make.sh TARGET...   Makes each in turn until one fails, and then prints what each took.
set -euo pipefail
report=()
trap 'printf "%s\n" "" "What each part took:" "${report[@]}"; printf "%-18s %4d s\n" total "$SECONDS"' EXIT
for target in "$@"; do
    began=$SECONDS result=passed
    "${MAKE:-make}" --no-print-directory "$target" || result=FAILED
    report+=("$(printf '%-18s %4d s  %s' "$target" $((SECONDS - began)) "$result")")
    [[ $result == passed ]]
done
