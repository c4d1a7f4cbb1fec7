#!/bin/bash
# Usage: debian-unpack.sh FOLDER SUITE PACKAGE...
# Unpacks packages of another Debian suite into FOLDER, with all that they depend on, glibc included.
# It installs nothing, and leaves this machine's apt state alone. ARCHITECTURE=arm64 asks for those packages.
set -euo pipefail
folder=$1 suite=$2 architecture=${ARCHITECTURE:-amd64}
shift 2
echo "Downloading from Debian $suite into $folder: $*" >&2

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists/partial,archives/partial,empty}
touch "$state/status"
# shellcheck disable=SC2016 # This is apt's own syntax.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
suites=("$suite")
# That suite holds only what differs from sid.
[[ $suite != experimental ]] || suites+=(sid)
printf "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror %s main\n" "${suites[@]}" >"$state/sources.list"

apt=(apt-get -qq -o APT::Sandbox::User=root -o Acquire::Languages=none -o "Dir::Cache=$state"
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
    -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/empty"
    -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --target-release "$suite" "$@"

rm -rf "$folder"
mkdir -p "$folder/usr/lib"
# Some packages put their files in /lib, which is merged into /usr/lib as on an installed system.
ln -s usr/lib "$folder/lib"
for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$folder"
    dpkg-deb --show "$package" >>"$folder/packages"
done
# These give it the shape of a conda environment.
[[ $architecture != amd64 ]] || ln -sfn usr/lib/x86_64-linux-gnu "$folder/lib"
ln -s usr/include "$folder/include"
