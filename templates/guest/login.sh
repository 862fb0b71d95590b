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

# set_host_key PRIVATE PUBLIC
set_host_key() {
  printf '%s' "$1" >/etc/ssh/ssh_host_ed25519_key
  printf '%s\n' "$2" >/etc/ssh/ssh_host_ed25519_key.pub
  # From OpenSSH 9.8 the listener holds the keys. A socket-activated sshd has no such file.
  for file in /run/sshd.pid /var/run/sshd.pid; do
    if [ -s "$file" ]; then
      read -r pid <"$file"
      kill -HUP "$pid"
      return
    fi
  done
  # systemd starts sshd with -D, and some builds then write no file.
  if [ -d /run/systemd/system ]; then systemctl try-reload-or-restart ssh.service sshd.service 2>/dev/null || :; fi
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
