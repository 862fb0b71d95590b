# shellcheck shell=sh
# The guest's own name, and its neighbours'.

# set_hostname NAME
set_hostname() {
  printf '%s\n' "$1" >/etc/hostname
  printf '%s' "$1" >/proc/sys/kernel/hostname
}

# set_hosts LINE... replaces devbox's lines in /etc/hosts, and keeps all others.
set_hosts() {
  lines=
  for line; do lines="$lines$line # devbox
"; done
  [ $# = 0 ] || add_given_name
  write_hosts /etc/hosts
  # Under manage_etc_hosts, cloud-init writes the file anew at each boot.
  case $hosts in *manage_etc_hosts*)
    for template in /etc/cloud/templates/hosts.*.tmpl; do
      if [ -f "$template" ]; then write_hosts "$template"; fi
    done
    ;;
  esac
}

# write_hosts FILE puts lines in the place of devbox's earlier ones, and sets hosts to the others.
write_hosts() {
  hosts=
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in *'# devbox') continue ;; esac
    hosts="$hosts$line
"
  done <"$1"
  printf '%s%s' "$hosts" "$lines" >"$1"
}

# add_given_name adds to lines the names that the user's cloud-config has given the guest.
add_given_name() {
  [ -r /var/lib/cloud/data/set-hostname ] || return 0
  read -r name </proc/sys/kernel/hostname
  short='' fqdn=''
  while IFS='"' read -r _ key _ value _; do
    case $key in hostname) short=$value ;; fqdn) fqdn=$value ;; esac
  done </var/lib/cloud/data/set-hostname
  [ "$name" = "$short" ] || [ "$name" = "$fqdn" ] || return 0
  case $fqdn in *.localdomain) fqdn= ;; *.*) ;; *) fqdn= ;; esac
  case $lines in *" $fqdn "*) fqdn= ;; esac
  case $lines in
  *" $short "*) [ -z "$fqdn" ] || lines="${lines%%" $short "*} $fqdn $short ${lines#*" $short "}" ;;
  *) lines="${lines}127.0.1.1 ${fqdn:+$fqdn }$short # devbox
" ;;
  esac
}
