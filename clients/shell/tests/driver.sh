#!/usr/bin/env bash
# Runs the recipe for the tests; conftest.py describes the protocol.
set -uo pipefail
# shellcheck source=guard.sh
source "$(dirname "$0")/../guard.sh"

port=$1 origin=$2 cli=$3
GUARD_TIMEOUT=60
cache() { "$cli" -p "$port" "$@"; }

read_key() {
  local hex
  hex=$(get_or_load "$1" curl --silent --fail --noproxy '*' "$origin/$1" | od -An -v -tx1 | tr -d ' \n')
  case $? in
    0) echo "$1 value $hex" ;;
    1) echo "$1 null" ;;
    2) echo "$1 failed" ;;
    3) echo "$1 unavailable" ;;
  esac
}

while read -r key; do
  read_key "$key" &
done
