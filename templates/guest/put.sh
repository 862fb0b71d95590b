# shellcheck shell=sh
# The file provisioner. Both functions take HOME USER DESTINATION OWNER MODE NAME SIZE, and their data on standard input.

# aim sets destination and owner. A path that is not absolute lies in the user's home. What is there is the user's by default.
# shellcheck disable=SC2016 # $HOME is meant as text
aim() {
  home=$1 user=$2:$(id -g "$2") owner=$4
  real_home=$(physical "$home")
  case $3 in
  /*) destination=$3 ;;
  \~ | \~/* | \~"$2" | \~"$2"/* | '$HOME' | '$HOME'/* | '${HOME}' | '${HOME}'/*) destination=$home${3#"${3%%/*}"} ;;
  *) destination=$home/$3 owner=${4:-$user} ;;
  esac
  if in_home "$destination"; then owner=${owner:-$user}; else owner=${owner:-0:0}; fi
}

# physical PATH prints a path, which need not exist, without links.
physical() {
  if [ -d "$1" ]; then (cd -P "$1" && pwd); else printf '%s/%s\n' "$(physical "$(dirname "$1")")" "$(basename "$1")"; fi
}

in_home() {
  case $1/ in */../*) ;; "$home"/*) return 0 ;; esac
  case $(physical "$1")/ in "$real_home"/*) return 0 ;; esac
  return 1
}

make_folder() {
  [ ! -d "$1" ] || return 0
  make_folder "$(dirname "$1")"
  [ ! -d "$1" ] || return 0
  mkdir -m 755 "$1"
  if in_home "$1"; then chown "$owner" "$1"; fi
  relabel "$1"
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
  destination=$(physical "$destination")
  draft=$(mktemp -d "${destination%/}/.devbox.XXXXXX")
  trap 'rm -rf "$draft"' EXIT
  tar -xpf - -C "$draft"
  chown -hR "$owner" "$draft"
  # A copy to /home or to / may bring files for the home folder.
  for path in "$home" "$real_home"; do
    inside=${path#"${destination%/}"/}
    if [ -z "$4" ] && [ "$inside" != "$path" ] && [ -d "$draft/$inside" ]; then chown -hR "$user" "$draft/$inside"; fi
  done
  [ -z "$5" ] || find "$draft" -type f -exec chmod "$5" {} +
  merge "$draft" "$destination"
}

# merge FROM TO moves one folder's entries into another. A folder that is there already, or a link to one, stays as it is.
merge() (
  cd "$1" || exit
  to=$2
  set --
  for entry in ./* ./.[!.]* ./..?*; do
    if [ -d "$entry" ] && [ ! -h "$entry" ] && [ -d "$to/$entry" ]; then
      merge "$entry" "${to%/}/${entry#./}"
    elif [ -e "$entry" ] || [ -h "$entry" ]; then
      set -- "$@" "$entry"
    fi
    if [ $# = 200 ]; then
      move "$to" "$@"
      set --
    fi
  done
  [ $# = 0 ] || move "$to" "$@"
)

# move FOLDER ENTRY...
move() {
  folder=$1
  shift
  mv -f "$@" "$folder"
  (cd "$folder" && relabel -R "$@")
}
