#!/bin/sh
# Usage: choose.sh [BUILD KERNEL_RELEASE]
# Lays an arm's patched modules over the stock ones, before anything has loaded those. They are mounts,
# so the next boot has the stock ones again.
set -eu
build=${1:-$(sed 's/.*testbed\.nvidia=\([0-9a-f]*\).*/\1/' /proc/cmdline)}
release=${2:-$(uname -r)}
for file in "$(dirname "$0")/$build/$release"/*.ko*; do
    mount --bind -o ro "$file" "/lib/modules/$release/updates/dkms/${file##*/}"
done
