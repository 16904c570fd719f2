#!/bin/bash
# Makes the Debian package from the three built programs, and prints its path.
# Usage: build-deb.sh [PROGRAMS_FOLDER [OUTPUT_FOLDER]]    The defaults are target/release and target. Needs dpkg-dev.
set -euo pipefail
umask 022

project=$(realpath "$(dirname "$0")/..")
programs=${1:-$project/target/release}
output=${2:-$project/target}
[[ -x $programs/controller ]] || { echo "$programs has no controller; run cargo build --release" >&2 && exit 2; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/debian/quartet
share=$root/usr/share

put() { install -D --mode=644 "$1" "$2"; }

for name in controller agent solvers; do
    install -D --strip "$programs/$name" "$root/usr/bin/$name"
    "$programs/$name" man "$share/man/man1"
    "$programs/$name" completions bash | put /dev/stdin "$share/bash-completion/completions/$name"
    "$programs/$name" completions zsh | put /dev/stdin "$share/zsh/vendor-completions/_$name"
    "$programs/$name" completions fish | put /dev/stdin "$share/fish/vendor_completions.d/$name.fish"
done
gzip -9 --no-name "$share"/man/man1/*

put "$project/packaging/systemd/quartet-agent.service" "$root/lib/systemd/system/quartet-agent.service"
put "$project/packaging/systemd/sysusers.conf" "$root/usr/lib/sysusers.d/quartet.conf"
put "$project/packaging/systemd/tmpfiles.conf" "$root/usr/lib/tmpfiles.d/quartet.conf"
put "$project/packaging/debian/agent.toml" "$root/etc/quartet/agent.toml"
put "$project/packaging/debian/copyright" "$share/doc/quartet/copyright"
cp --recursive --no-preserve=mode "$project"/{docs,examples,*.md,LICENSE-MIT} "$share/doc/quartet/"
gzip -9 --no-name <"$project/CHANGELOG.md" >"$share/doc/quartet/changelog.gz"
mkdir "$share/quartet"
# By name, since the playbook's folder may hold a fleet's keys.
(cd "$project" && cp --recursive --dereference --no-preserve=mode --parents \
    ansible/{roles,playbook.yml,inventory.example.yml} "$share/quartet/")

install -D --target-directory="$root/DEBIAN" "$project"/packaging/debian/{postinst,prerm,postrm}
echo /etc/quartet/agent.toml >"$root/DEBIAN/conffiles"
touch "$scratch/debian/control"
libraries=$(cd "$scratch" && dpkg-shlibdeps -O "$root"/usr/bin/*)
version=$("$programs/controller" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
cat >"$root/DEBIAN/control" <<CONTROL
Package: quartet
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-Quartet} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du --summarize --apparent-size -k "$root" | cut -f1)
Depends: ${libraries#*=}
Recommends: libopenblas0
Suggests: ansible-core, openssh-client, slurm-client
Section: devel
Priority: optional
Description: distributed benchmark runner
 Quartet runs an old and a new build side by side on each machine of a fleet,
 and says whether the new one is slower.
CONTROL

package=$output/quartet_${version}_$architecture.deb
mkdir -p "$output"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >&2
echo "$package"
