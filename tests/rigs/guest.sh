#!/bin/bash
# Runs a command as root in a throwaway guest, and passes back its output and exit code (125 if the guest failed).
# The guest has two NUMA nodes (CPUs 0-3 and 4-7) of two cores with two threads, cgroup v2, busybox and a user
# named bench. It is emulated, so it shows behaviour and never speed.
#
# Usage: QUARTET_GUEST_KERNEL=vmlinuz guest.sh [--file ABSOLUTE_PATH]... COMMAND [ARGUMENT]...
# Each file appears at the same path, with the libraries that it needs. Needs qemu-system-x86, busybox-static and cpio.
set -euo pipefail

kernel=${QUARTET_GUEST_KERNEL:?set it to the output of guest-kernel.sh}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root
umask 022
mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp}
install "$(command -v busybox)" "$root/bin/"
install "$(dirname "$0")/guest-init.sh" "$root/init"
printf '%s\n' root:x:0:0::/tmp:/bin/sh bench:x:1000:1000::/tmp:/bin/sh >"$root/etc/passwd"

while [ "$1" = --file ]; do
    install -D "$2" "$root$2"
    for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do
        install -D "$library" "$root$library"
    done
    shift 2
done
echo "exec ${*@Q}" >"$root/command"
(cd "$root" && find . | cpio --create --format=newc --quiet --owner=0:0) >"$scratch/initrd"

timeout --foreground 600 qemu-system-x86_64 -accel tcg,thread=single -cpu max,vendor=GenuineIntel \
    -smp 8,sockets=2,cores=2,threads=2 -m 2G \
    -object memory-backend-ram,id=m0,size=1G -numa node,nodeid=0,cpus=0-3,memdev=m0 \
    -object memory-backend-ram,id=m1,size=1G -numa node,nodeid=1,cpus=4-7,memdev=m1 \
    -nodefaults -display none -no-reboot -kernel "$kernel" -initrd "$scratch/initrd" \
    -append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests' \
    -serial "file:$scratch/console" -serial "file:$scratch/stdout" -serial "file:$scratch/stderr" \
    -serial "file:$scratch/code" </dev/null || true

cat "$scratch/stdout"
cat "$scratch/stderr" >&2
if [ ! -s "$scratch/code" ]; then
    cat "$scratch/console" >&2
    exit 125
fi
exit "$(tr -dc 0-9 <"$scratch/code")"
