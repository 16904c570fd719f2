#!/bin/bash
# Builds, once and as root, the Debian disk that systemd-guest.sh boots: systemd, sshd and Python, and a local apt
# source that offers OpenBLAS, since the guest has no network.
# Usage: systemd-image.sh FOLDER    Needs mmdebstrap, dpkg-dev, e2fsprogs and openssh-client.
set -euo pipefail

mkdir -p "${1:?usage: systemd-image.sh FOLDER}"
cd "$1"
[[ ! -s disk.img ]] || exit 0
rm -rf root kernel key key.pub ./*.deb

# shellcheck disable=SC2016 # mmdebstrap gives each hook the root as $1.
mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io \
    --include=systemd,systemd-sysv,udev,dbus,kmod,openssh-server,python3,python3-apt,procps,sudo \
    --customize-hook='mkdir "$1/srv/debs" && cd "$1/srv/debs" &&
        APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download -qq libopenblas0 libopenblas0-pthread libgfortran5 libquadmath0' \
    bookworm root
(cd root/srv/debs && dpkg-scanpackages . >Packages)
echo 'deb [trusted=yes] file:/srv/debs ./' >root/etc/apt/sources.list

kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
apt-get download -qq "$kernel"
dpkg-deb --extract "$kernel"_*.deb kernel
mv kernel/boot/vmlinuz-* vmlinuz
mv kernel/lib/modules root/usr/lib/
chroot root depmod "$(ls root/usr/lib/modules)"

ssh-keygen -q -t ed25519 -N '' -f key
install -D -m600 key.pub root/root/.ssh/authorized_keys
echo 'KexAlgorithms curve25519-sha256' >root/etc/ssh/sshd_config.d/rig.conf
echo guest >root/etc/hostname
echo '127.0.0.1 localhost guest' >root/etc/hosts
: >root/etc/resolv.conf
printf '%s\n' '[Match]' 'Name=en* eth*' '[Network]' Address=10.0.2.15/24 LinkLocalAddressing=no \
    >root/etc/systemd/network/guest.network
systemctl --quiet --root=root enable systemd-networkd
systemctl --quiet --root=root mask systemd-networkd-wait-online.service apt-daily{,-upgrade}.timer \
    e2scrub_{reap.service,all.timer} getty-static.service serial-getty@ttyS0.service

mkfs.ext4 -q -d root disk.part 2G
mv disk.part disk.img
rm -rf root kernel ./*.deb
