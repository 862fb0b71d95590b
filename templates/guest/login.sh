# shellcheck shell=sh
# Keys and passwords.

# authorize HOME NEW [OLD...] lets the key NEW in, and drops each line that holds an OLD text.
# The file is rewritten in place, which keeps its owner and its SELinux label.
authorize() {
  file=$1/.ssh/authorized_keys keys=$2
  if [ ! -f "$file" ]; then
    (umask 077 && mkdir -p "$1/.ssh" && : >"$file")
    relabel -R "$1/.ssh"
  fi
  shift
  while IFS= read -r line || [ -n "$line" ]; do
    for old; do
      case $line in *"$old"*) continue 2 ;; esac
    done
    keys="$keys
$line"
  done <"$file"
  printf '%s\n' "$keys" >"$file"
}

# lock_passwords USER... uses "*", since an sshd without PAM refuses even keys to an account locked with "!".
lock_passwords() {
  for user; do printf '%s:*\n' "$user"; done | chpasswd -e
}

# write_host_key PRIVATE PUBLIC
write_host_key() {
  printf '%s' "$1" >/etc/ssh/ssh_host_ed25519_key
  printf '%s\n' "$2" >/etc/ssh/ssh_host_ed25519_key.pub
}

# find_sshd sets sshd to the listener's process id, or to nothing if each connection starts its own.
find_sshd() {
  sshd=
  for file in /run/sshd.pid /var/run/sshd.pid; do
    if [ -s "$file" ]; then
      read -r sshd <"$file"
      return
    fi
  done
  # Under systemd some builds write no such file.
  [ -d /run/systemd/system ] || return 0
  for pid in $(systemctl show --property=MainPID --value ssh.service sshd.service); do
    [ "$pid" = 0 ] || sshd=$pid
  done
}

# reload_sshd is needed from OpenSSH 9.8, whose listener holds the host keys.
reload_sshd() {
  find_sshd
  [ -z "$sshd" ] || kill -HUP "$sshd"
}

# equip USER gives a user that cloud-init made what cloud-config cannot ask of every distribution.
equip() {
  if has doas && ! grep -qsx "permit nopass $1" /etc/doas.conf; then
    printf 'permit nopass %s\n' "$1" >>/etc/doas.conf
  fi
  if [ -x /bin/bash ]; then
    sed "/^$1:/s|:/bin/sh\$|:/bin/bash|" /etc/passwd | replace /etc/passwd
  fi
}
