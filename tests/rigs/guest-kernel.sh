#!/bin/bash
# Unpacks Debian's cloud kernel into a folder, once, and prints the path to give as QUARTET_GUEST_KERNEL.
# Usage: guest-kernel.sh FOLDER
set -euo pipefail

mkdir -p "${1:?usage: guest-kernel.sh FOLDER}"
cd "$1"
if [ ! -s vmlinuz ]; then
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
    apt-get download -qq "$package" >&2
    dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' >vmlinuz.part
    mv vmlinuz.part vmlinuz
    rm "$package"_*.deb
fi
realpath vmlinuz
