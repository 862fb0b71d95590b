# shellcheck shell=bash disable=SC2034 # The scripts that source this use its variables.
#
# What the scripts in this folder share.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

# Tools and images live here. A lab, which moves HOME, sets DEVBOX_DEV_CACHE.
dev_cache=${DEVBOX_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/devbox-dev}

say() { echo "$*" >&2; }

die() {
  say "scripts/${0##*/}: $*"
  exit 2
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this step needs root and sudo is missing; run it as root"
    sudo "$@"
  fi
}

# package_manager prints apt-get, dnf, pacman or nothing. Fedora and Arch can have apt too, so it comes last.
package_manager() {
  if [[ ! -e /etc/debian_version ]] && command -v dnf >/dev/null; then
    echo dnf
  elif [[ ! -e /etc/debian_version ]] && command -v pacman >/dev/null; then
    echo pacman
  elif command -v apt-get >/dev/null; then
    echo apt-get
  fi
}
