#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the guest that guest.sh boots. Serial ports 1, 2 and 3 carry stdout, stderr and the exit code.
/bin/busybox --install -s /bin
export PATH=/bin HOME=/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/1 /dev/stdout
chmod 1777 /tmp
hostname quartet-guest
ip link set lo up

exec 3>/dev/ttyS1 4>/dev/ttyS2 5>/dev/ttyS3
for port in 1 2 3; do stty -F /dev/ttyS$port raw; done
sh /command </dev/null >&3 2>&4 3>&- 4>&- 5>&-
echo $? >&5
# Changing a port's settings waits until its output has drained.
for port in 1 2 3; do stty -F /dev/ttyS$port 115200; done
reboot -f
