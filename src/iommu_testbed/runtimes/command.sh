#!/bin/sh
# Usage: command.sh here|copy FOLDER COMMAND...
# Runs the command in FOLDER, or in a fresh copy of it, and then prints its status and its time.
if [ "$1" = copy ]; then
    work=$(mktemp -d) || exit
    trap 'rm -rf "$work"' EXIT
    [ -z "$2" ] || cp -R "$2/." "$work" || exit
fi
cd "${work:-$2}" || exit
name=$3
shift 3

# BusyBox would prefer its own program of that name.
case $name in */*) ;; *)
    IFS=:
    for folder in $PATH; do
        [ -f "$folder/$name" ] && [ -x "$folder/$name" ] && name=$folder/$name && break
    done
    unset IFS
    ;;
esac

read -r up_before _ </proc/uptime
before=$(date +%s%N)
(exec "$name" "$@")
status=$?
after=$(date +%s%N)
read -r up_after _ </proc/uptime

# The time of day is the finer clock, unless it is set meanwhile, as it often is soon after a boot.
steady=$((((${up_after%.*} - ${up_before%.*}) * 100 + 1${up_after#*.} - 1${up_before#*.}) * 10000000))
case $before$after in *[!0-9]*) fine=$steady ;; *) fine=$((after - before)) ;; esac
[ $((fine > 0 && fine - steady < 20000000 && steady - fine < 50000000)) = 1 ] || fine=$steady
printf '\n@ended %s %s\n' "$status" "$fine"
[ "$status" = 0 ]
