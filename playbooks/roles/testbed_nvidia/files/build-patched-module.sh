#!/bin/sh
# Usage: build-patched-module.sh FOLDER MODULE VERSION KERNEL_RELEASE
# Builds a copy of the driver's source with FOLDER/*.patch into FOLDER/KERNEL_RELEASE. DKMS does it in
# a tree of its own, so the files are named, compressed and signed like the ones that they stand in for.
set -eu
folder=$1 module=$2 version=$3 release=$4
[ "$(cat "$folder/$release.version" 2>/dev/null)" != "$version" ] || exit 0
# The module holds the paths of its sources, so every node builds it in the same place.
work=$folder/work
trap 'rm -rf "$work"' EXIT
rm -rf "$work"
mkdir -p "$work/dkms"
cp -RL "/usr/src/$module-$version" "$work"
cd "$work/$module-$version"
# The source is the folder kernel-open/ of NVIDIA's repository.
for file in "$folder"/*.patch; do patch --batch --forward -p2 <"$file"; done
cat "$folder/identity.c" >>nvidia/nv.c
dkms build -m "$module" -v "$version" -k "$release" --sourcetree "$work" --dkmstree "$work/dkms" || {
    find "$work/dkms" -name make.log -exec tail -n 40 {} + >&2
    exit 1
}
rm -rf "${folder:?}/$release"
cp -R "$work/dkms/$module/$version/$release"/*/module "$folder/$release"
echo "$version" >"$folder/$release.version"
echo changed: built
