# shellcheck shell=sh
# The system-wide environment.

# read_environment exports /etc/environment. PAM reads that only once for a connection, and sudo drops it.
read_environment() {
  [ -r /etc/environment ] || return 0
  while read -r line || [ -n "$line" ]; do
    line=${line#export }
    line=${line%%#*}
    name=${line%%=*} value=${line#*=}
    case $name in '' | "$line" | [0-9]* | *[!A-Za-z0-9_]*) continue ;; esac
    case $value in [\"\']*) value=${value#?} && value=${value%[\"\']*} ;; esac
    case $name:$PATH in
    PATH:*"$value"*) ;;
    PATH:*) PATH=$value:$PATH ;;
    *) export "$name=$value" ;;
    esac
  done </etc/environment
}
