# shellcheck shell=sh
# Giving a copy of a shared checkpoint keys that are not in it. It needs login.sh.

# add_host_key PRIVATE PUBLIC
add_host_key() {
  key=/etc/ssh/ssh_host_ecdsa_key
  (umask 077 && printf '%s' "$1" >"$key")
  printf '%s\n' "$2" >"$key.pub"
  relabel "$key" "$key.pub"
  # A configuration that names any key has sshd serve only those.
  case $(grep -hs '^HostKey ' /etc/ssh/sshd_config /etc/ssh/sshd_config.d/*.conf) in
  '' | *"$key"*) ;;
  *) sed "1i HostKey $key" /etc/ssh/sshd_config | replace /etc/ssh/sshd_config ;;
  esac
  find_sshd
  if [ -n "$sshd" ] && holds_host_keys; then kill -HUP "$sshd"; fi
}

# hand_over OLD NEW PRIVATE PUBLIC FILE... adds the host key, and puts the login key NEW in the place of OLD.
hand_over() {
  old=$1 new=$2 private=$3 public=$4
  shift 4
  grep -qsF "$old" "$@" || return 0
  add_host_key "$private" "$public"
  return_login "$old" "$new" "$@"
  sync
}
