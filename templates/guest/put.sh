# shellcheck shell=sh
# The file provisioner. Both functions take HOME USER DESTINATION OWNER MODE NAME SIZE, and their data on standard input.

# aim sets destination and owner. A path that is not absolute lies in the user's home, and is the user's by default.
aim() {
  destination=$3 owner=${4:-0:0}
  case $3 in
  /*) ;;
  *)
    case $3 in \~ | \~/*) destination=$1${3#\~} ;; *) destination=$1/$3 ;; esac
    owner=${4:-$2:$(id -g "$2")}
    ;;
  esac
  case $destination in "$1"/*) folders=$owner ;; *) folders=0:0 ;; esac
}

make_folder() {
  [ ! -d "$1" ] || return 0
  make_folder "$(dirname "$1")"
  mkdir -m 755 "$1"
  chown "$folders" "$1"
}

put_file() {
  aim "$@"
  case $destination in */) make_folder "$destination" ;; esac
  if [ -d "$destination" ]; then
    [ -n "$6" ] || { echo "$destination is a folder" >&2 && exit 1; }
    destination=$destination/$6
  fi
  make_folder "$(dirname "$destination")"
  draft=$(mktemp "$destination.XXXXXX")
  trap 'rm -f "$draft"' EXIT
  cat >"$draft"
  [ "$(wc -c <"$draft")" -eq "$7" ] || { echo 'the file did not arrive whole' >&2 && exit 1; }
  chown "$owner" "$draft"
  chmod "$5" "$draft"
  mv -f "$draft" "$destination"
  relabel "$destination"
}

put_folder() {
  aim "$@"
  if [ ! -d "$destination" ]; then
    make_folder "$destination"
    chown "$owner" "$destination"
  fi
  draft=$(mktemp -d "$destination/.devbox.XXXXXX")
  trap 'rm -rf "$draft"' EXIT
  tar -xpf - -C "$draft"
  chown -hR "$owner" "$draft"
  [ -z "$5" ] || find "$draft" -type f -exec chmod "$5" {} +
  find "$draft" -mindepth 1 -maxdepth 1 -exec sh -c 'to=$1 && shift && exec cp -Rpf -P "$@" "$to"' sh "$destination" {} +
  relabel -R "$destination"
}
