#!/bin/sh
# Usage: build-kernel.sh FOLDER RELEASE SOURCE_TARBALL CONFIG
# Builds and installs Debian packages of the kernel with FOLDER/*.patch and FOLDER/changes.config.
# They stay in FOLDER, with the log. An option that CONFIG does not name is off.
set -eu
release=$2 config=$4
source=$(find "$(dirname "$3")" -maxdepth 1 -name "$(basename "$3")" | head -n 1)
[ -f "$source" ] || { echo "There is no $3. Set testbed_kernel_acs_source to the kernel's source." >&2; exit 4; }
cd "$1"

rm -rf tree ./*.deb
mkdir tree
tar -xf "$source" -C tree --strip-components=1 --no-same-owner
(
    cd tree
    for file in ../*.patch; do [ ! -e "$file" ] || patch --batch --forward -p1 <"$file"; done
    make --silent KCONFIG_ALLCONFIG="$config" allnoconfig
    # The distribution's signing keys are not ours to have, and debug information takes 20 GB.
    scripts/config --set-str SYSTEM_TRUSTED_KEYS '' --set-str SYSTEM_REVOCATION_KEYS '' \
        --set-str MODULE_SIG_KEY certs/signing_key.pem --enable DEBUG_INFO_NONE \
        --disable DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT --disable DEBUG_INFO_DWARF5
    touch ../changes.config
    cat ../changes.config >>.config
    make olddefconfig >/dev/null
    while IFS='=' read -r option value; do
        found=$(sed -n "s/^$option=//p" .config)
        [ "${found:-n}" = "$value" ] || { echo "Kconfig dropped $option=$value. Add what it depends on." >&2; exit 2; }
    done <../changes.config
    make -j"$(nproc)" KERNELRELEASE="$release" KDEB_PKGVERSION=1 bindeb-pkg \
        >../build.log 2>&1 || { tail -n 40 ../build.log >&2; exit 1; }
)
rm -rf tree
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=900 --yes --quiet --no-remove \
    --no-install-recommends install ./linux-image-"$release"_*.deb ./linux-headers-"$release"_*.deb
