# shellcheck shell=bash
# What the container scripts share. Images and caches stay in $WORK, apart from the user's own.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd)
WORK=${WORK:-$root/target/container}
mkdir -p "$WORK/tmp"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect WHAT ACTUAL WANTED
expect() {
  [ "$2" = "$3" ] || fail "$1: got '$2', wanted '$3'"
}

need() {
  for tool in "$@"; do
    command -v "$tool" >/dev/null || fail "$tool is not on PATH"
  done
}

# buildah keeps cache mounts under TMPDIR.
buildah() {
  TMPDIR=$WORK/tmp command buildah --root "$WORK/images" --runroot "$WORK/run" --storage-driver vfs "$@"
}

# crun does not start on a machine with hybrid control groups. The checks run the health command themselves, with no systemd.
podman() {
  DISABLE_HC_SYSTEMD=true command podman --root "$WORK/images" --runroot "$WORK/run" --tmpdir "$WORK/podman" --storage-driver vfs \
    --runtime runc --cgroup-manager cgroupfs --events-backend none "$@"
}

build() {
  buildah build --isolation chroot --pull-never --format docker "$@"
}

# stand_in NAME PACKAGES [VARIABLE=VALUE...] makes a base image, once. $MIRROR may name a Debian mirror.
stand_in() {
  local name=$1 packages=$2 container variable
  shift 2
  buildah inspect --type image "$name" &>/dev/null && return
  container=$(buildah from scratch)
  mkdir -p "$WORK/debs"
  debootstrap --variant=minbase --cache-dir="$WORK/debs" ${packages:+"--include=$packages"} \
    bookworm "$(buildah mount "$container")" ${MIRROR:+"$MIRROR"} >"$WORK/$name.log" ||
    fail "debootstrap; see $WORK/$name.log"
  rm -f "$(buildah mount "$container")"/var/cache/apt/archives/*.deb
  for variable in PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"; do
    buildah config --env "$variable" "$container"
  done
  buildah commit --quiet --rm --format docker "$container" "$name" >/dev/null
}

[ "$(id -u)" = 0 ] || fail "debootstrap and Podman need root here"
