# shellcheck shell=sh
# Keys and passwords.

# authorize HOME NEW [OLD...] lets the key NEW in, and drops each line that holds an OLD text.
authorize() {
  spare_key "$@"
  list_key authorized_keys "$@"
}

# spare_key HOME NEW [OLD...] lists the key in sshd's second file too, since people replace the first with their own.
spare_key() { list_key authorized_keys2 "$@"; }

# list_key FILE HOME NEW [OLD...] rewrites the file in place, which keeps its owner and its SELinux label.
list_key() {
  file=$2/.ssh/$1 keys=$3
  if [ ! -f "$file" ]; then
    (umask 077 && mkdir -p "$2/.ssh" && : >"$file")
    relabel -R "$2/.ssh"
  fi
  shift 2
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

# holds_host_keys follows find_sshd. From OpenSSH 9.8 the listener does, and must be told to read them again.
holds_host_keys() { LC_ALL=C grep -qF sshd-session "/proc/$sshd/exe"; }

# reload_sshd has it read its configuration and its host keys again.
reload_sshd() {
  find_sshd
  [ -z "$sshd" ] || kill -HUP "$sshd"
}

# read_spare_keys restores sshd's own default, where a distribution has narrowed it to the first file.
read_spare_keys() {
  narrowed='^AuthorizedKeysFile[[:space:]]*\.ssh/authorized_keys$'
  grep -qs "$narrowed" /etc/ssh/sshd_config || return 0
  sed "s|$narrowed|& .ssh/authorized_keys2|" /etc/ssh/sshd_config | replace /etc/ssh/sshd_config
  reload_sshd
}

# move_password_setting takes it from the drop-ins of cloud-init and of Ubuntu's images to sshd_config. A drop-in beats
# that file, and scripts that switch password logins on edit only that file. The setting itself stays as it is.
move_password_setting() {
  set --
  for file in /etc/ssh/sshd_config.d/50-cloud-init.conf /etc/ssh/sshd_config.d/60-cloudimg-settings.conf; do
    if [ -f "$file" ] && [ -f /etc/ssh/sshd_config ]; then set -- "$@" "$file"; fi
  done
  [ $# != 0 ] && setting=$(grep -h '^PasswordAuthentication ' "$@") || return 0
  # It goes below the comment that shows the default, which some scripts uncomment, and above any Match block.
  awk -v setting="${setting%%[!A-Za-z ]*}" '
    function place() { if (!placed++) print setting }
    /^Match / { place(); matched = 1 }
    /^PasswordAuthentication / && !matched { next }
    { print }
    /^#PasswordAuthentication / { place() }
    END { place() }' /etc/ssh/sshd_config | replace /etc/ssh/sshd_config
  sed -i '/^PasswordAuthentication /d' "$@"
}

# prepare_user USER HOME gives a user that cloud-init made what cloud-config cannot ask of every distribution.
prepare_user() {
  # write_files may have made the home folder first. A warm start fills the second file, as root.
  (umask 077 && mkdir -p "$2/.ssh" && : >>"$2/.ssh/authorized_keys2")
  chown "$1:$(id -g "$1")" "$2" "$2/.ssh" "$2/.ssh/authorized_keys2"
  relabel -R "$2/.ssh"
  # An expired password shuts keys out too.
  if grep -qs "^$1:[^:]*:0:" /etc/shadow; then
    sed "/^$1:/s/:0:/:$(($(date +%s) / 86400)):/" /etc/shadow | replace /etc/shadow
  fi
  move_password_setting
  read_spare_keys
  if has doas && ! grep -qsx "permit nopass $1" /etc/doas.conf; then
    printf 'permit nopass %s\n' "$1" >>/etc/doas.conf
  fi
  if [ -x /bin/bash ]; then
    sed "/^$1:/s|:/bin/sh\$|:/bin/bash|" /etc/passwd | replace /etc/passwd
  fi
}

# lend_login HOME LENT TEXT lets the key LENT in, for a checkpoint. It prints "copied" if others have the key with that text.
lend_login() {
  authorize "$1" "$2 devbox-lent" devbox-lent
  for file in /root/.ssh/authorized_keys* /home/*/.ssh/authorized_keys*; do
    case $file in "$1"/*) ;; *) if [ -f "$file" ] && grep -qsF "$3" "$file"; then echo copied; fi ;; esac
  done
}

# return_login OLD NEW FILE... shuts the lent key out, and puts the key text NEW in the place of OLD.
return_login() {
  old=$1 new=$2
  shift 2
  for file; do
    [ -f "$file" ] || continue
    keys=
    while IFS= read -r line || [ -n "$line" ]; do
      case $line in
      *' devbox-lent') continue ;;
      *"$old"*) line=${line%%"$old"*}$new${line#*"$old"} ;;
      esac
      keys="$keys$line
"
    done <"$file"
    printf '%s' "$keys" >"$file"
  done
}
