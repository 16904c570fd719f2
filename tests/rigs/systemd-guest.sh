#!/bin/bash
# Runs a command, as root, beside a throwaway guest with systemd and two NUMA nodes (CPUs 0-3 and 4-7). Both are in a
# private network, where the guest's port 7411 is 127.0.0.1:7411, and `ssh -F $QUARTET_TEST_GUEST guest` logs in as root.
# Only CPU 0 is online at first, which is much faster to emulate.
#
# Usage: systemd-guest.sh FOLDER COMMAND [ARGUMENT]...    FOLDER comes from systemd-image.sh.
set -euo pipefail

if [[ -z ${QUARTET_TEST_GUEST:-} ]]; then
    QUARTET_TEST_GUEST=$(realpath "$1")/ssh.conf exec unshare --net --pid --fork --mount-proc --kill-child "$0" "$@"
fi
image=$(realpath "$1")
shift
ip link set lo up

qemu-system-x86_64 -accel tcg,thread=single -cpu Nehalem -smp 8,sockets=2,cores=2,threads=2 -m 2G \
    -object memory-backend-ram,id=m0,size=1G -numa node,nodeid=0,cpus=0-3,memdev=m0 \
    -object memory-backend-ram,id=m1,size=1G -numa node,nodeid=1,cpus=4-7,memdev=m1 \
    -nodefaults -display none -no-reboot -kernel "$image/vmlinuz" \
    -append 'root=/dev/nvme0n1 rootwait rw console=ttyS0 maxcpus=1 panic=-1 mitigations=off cryptomgr.notests' \
    -drive "file=$image/disk.img,format=raw,if=none,id=disk,snapshot=on" -device nvme,drive=disk,serial=rig \
    -netdev user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:2222-:22,hostfwd=tcp:127.0.0.1:7411-:7411 \
    -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci -serial "file:$image/console.log" -daemonize

cat >"$QUARTET_TEST_GUEST" <<CONF
HostName 127.0.0.1
Port 2222
User root
IdentityFile $image/key
IdentitiesOnly yes
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
LogLevel ERROR
CONF
until ssh -F "$QUARTET_TEST_GUEST" -o ConnectTimeout=10 guest true 2>/dev/null </dev/null; do
    ((SECONDS < 600)) || { tail "$image/console.log" >&2 && exit 125; }
    sleep 1
done
"$@"
