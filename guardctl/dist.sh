#!/usr/bin/env bash
# Packs the release builds of the module and guardctl into dist/, and prints the archive's path.
# An argument names another directory of builds.
set -euo pipefail
cd "$(dirname "$0")/.."

built=${1:-${CARGO_TARGET_DIR:-target}/release}
os=$(uname -s | tr '[:upper:]' '[:lower:]')
module=libredis_guard.so
[[ $os == darwin ]] && module=libredis_guard.dylib

for file in "$module" guardctl; do
    [[ -f $built/$file ]] || { echo "dist.sh: no $built/$file: run make dist" >&2; exit 1; }
done

version=$("$built/guardctl" --version)
name=redis-guard-${version##* }-$os-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir -p "$stage/$name" dist
install -m 755 "$built/$module" "$built/guardctl" guardctl/dist-files/start "$stage/$name"
install -m 644 policies.conf guardctl/alerts.yml guardctl/dist-files/README.md "$stage/$name"
sed -e 's/, for .make run.//' \
    -e "s|^loadmodule target/release/libredis_guard\.so|loadmodule ./$module|" redis.conf >"$stage/$name/redis.conf"
grep -q "^loadmodule \./$module" "$stage/$name/redis.conf" ||
    { echo "dist.sh: redis.conf does not load target/release/libredis_guard.so" >&2; exit 1; }

tar -czf "dist/$name.tar.gz" -C "$stage" "$name"
echo "dist/$name.tar.gz"
