#!/usr/bin/env bash
# The guides run with no network. So their install commands only check that CI has installed those very packages.

sudo() { "$@"; }

apt-get() { [ "$1" = install ] && dpkg-query --show "${@:2}"; }

npm() {
  [ "$1 $2" = "install --global" ] || return
  for package in "${@:3}"; do grep -F "\"$package\":" "$NPM_PACKAGES" || return; done
}

pip() { [ "$1" = install ] && "$UV" pip install --dry-run --offline --no-index --python python3 "${@:2}"; }
