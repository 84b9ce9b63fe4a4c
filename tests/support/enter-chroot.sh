#!/bin/sh
# Usage: unshare --mount --pid --fork --uts --ipc enter-chroot.sh ROOT COMMAND...
# Runs a command in a throw-away Debian tree that cannot touch this machine's kernel or disks: it
# gets no /sys, a read-only /proc, six harmless devices, and only the capabilities that dpkg and
# sshd need. So it cannot reboot, mount, load a module or set a sysctl.
set -eu
root=$1
shift
mount --bind "$root" "$root"
mount -t proc -o ro proc "$root/proc"
mount -t tmpfs -o mode=755 dev "$root/dev"
for device in null zero full random urandom tty; do
    touch "$root/dev/$device"
    mount --bind "/dev/$device" "$root/dev/$device"
done
mkdir "$root/dev/pts"
mkdir -m 1777 "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
ln -s fd/0 "$root/dev/stdin"
ln -s fd/1 "$root/dev/stdout"
ln -s fd/2 "$root/dev/stderr"
exec nice setpriv --bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+setgid,+setuid,+setfcap,+sys_chroot,+kill,+audit_write \
    --inh-caps=-all env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot "$root" "$@"
