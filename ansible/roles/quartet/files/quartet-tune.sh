#!/bin/sh
# Usage: quartet-tune governor NAME | turbo 0|1 | undo
set -eu

cpu=/sys/devices/system/cpu
# A boot resets the settings, and empties this too.
saved=/run/quartet-tuning

change() {
    [ -e "$1" ] || { echo "this host has no $1; leave the setting out of its inventory entry" >&2 && exit 1; }
    echo "$1 $(cat "$1")" >>$saved
    echo "$2" >"$1"
}

case $1 in
governor)
    for policy in "$cpu"/cpufreq/policy*; do
        # The policy of an offline CPU cannot be read.
        if [ -d "$policy" ] && ! cat "$policy/scaling_governor" >/dev/null 2>&1; then continue; fi
        change "$policy/scaling_governor" "$2"
    done
    ;;
turbo)
    if [ -e $cpu/intel_pstate/no_turbo ]; then
        change $cpu/intel_pstate/no_turbo $((1 - $2))
    else
        change $cpu/cpufreq/boost "$2"
    fi
    ;;
undo)
    [ -e $saved ] || exit 0
    tac $saved | while read -r file value; do echo "$value" >"$file" || true; done
    rm $saved
    ;;
esac
