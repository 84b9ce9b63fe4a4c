#!/bin/sh
# Runs iperf3's client, provided that the route to the server leaves by the measured NIC.
set -eu

say() { echo "@testbed $1"; }
refuse() {
    say "{\"error\": \"$2\"}"
    exit "$1"
}

for word in "$@"; do
    case $word in
    server=*) server=${word#*=} ;;
    port=*) port=${word#*=} ;;
    flow=*) flow=${word#*=} ;;
    streams=*) streams=${word#*=} ;;
    seconds=*) seconds=${word#*=} ;;
    esac
done

pci=/sys/bus/pci/devices
# The lab's second NIC gets a network namespace of its own, so that packets cross the cable. It stays
# there: the kernel would hand it back after the driver had ended, and probes would count its unmaps.
wire_the_lab() {
    near=$(basename "$pci/0000:00:09.0"/net/*) far=$(basename "$pci/0000:00:0a.0"/net/*)
    : >/tmp/far
    # shellcheck disable=SC2016
    unshare --net=/tmp/far sh -ec 'nsenter -t 1 -n ip link set "$1" netns $$
        ip link set "$1" up; ip address add "$2/24" dev "$1"' sh "$far" "$server"
    ip link set "$near" up
    ip address add 192.0.2.1/24 dev "$near"
}

serve_in_the_lab() {
    server=192.0.2.2
    [ -e /tmp/far ] || wire_the_lab
    nsenter -n/tmp/far iperf3 -s -1 -p "$port" >/dev/null 2>&1 &
    until ping -c 1 -W 1 "$server" >/dev/null 2>&1 && grep -q ' 0A ' /proc/$!/net/tcp*; do sleep 0.2; done
}

if [ -z "$server" ]; then
    read -r cmdline </proc/cmdline
    case $cmdline in
    *testbed_modules=*e1000*testbed_channel=*) serve_in_the_lab ;;
    *) refuse 2 "Run iperf3 -s on another machine, and add --set server=ADDRESS. Or use --on lab:intel-net." ;;
    esac
fi
case $server in *[!0-9a-fA-F.:]*) refuse 2 "server must be an IP address, so that its route is known." ;; esac

route=$(ip route get "$server") || refuse 2 "There is no route to the server. Check its address."
interface=${route#* dev }
interface=${interface%% *}
device=$(readlink -f "$pci/$TESTBED_DEVICE")
# A VLAN or a bond has the NIC below it.
for path in "/sys/class/net/$interface" "/sys/class/net/$interface"/lower_*; do
    case $(readlink -f "$path") in "$device"/*) through=yes ;; esac
done
[ -n "${through-}" ] ||
    refuse 2 "The route to the server does not use $TESTBED_DEVICE. Pass --device with the NIC that it uses."

set -- --client "$server" --port "$port" --parallel "$streams" --time "$seconds" --interval 0 --json
[ "$flow" = send ] || set -- "$@" --reverse
read -r now _ </proc/uptime
for marker in ${TESTBED_PHASES-}; do echo "@phase $now transfer" >>"$marker"; done
iperf3 "$@" --connect-timeout 10000 || refuse 1 "iperf3 failed; the log has its words. Check that the server is running."
say '{"done": true}'
