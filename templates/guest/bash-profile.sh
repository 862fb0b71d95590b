# shellcheck shell=bash disable=SC1090,SC1091,SC2317 # the profile calls these functions
# What `bash -l` does, in the bash that sshd has started, and with as few processes as can be. It needs environment.sh.
# It is no function, in which a profile's `declare` would be local.

read_environment
unset line name value
# shellcheck disable=SC2034 # an eval reads the path
devbox_dir=$PWD devbox_path=$PATH devbox_text=
# The profile must not take the shell away from the command.
exec() { [ "$BASH_SUBSHELL" = 0 ] || builtin exec "$@"; }
exit() { [ "$BASH_SUBSHELL" = 0 ] || builtin exit "$@"; }
# Debian's profile starts these two. cloud-init's parts start more, and only print.
id() { if [ "$*" = -u ]; then echo "$EUID"; else command id "$@"; fi; }
run-parts() { if [[ $* == '--list '*' /etc/profile.d' ]]; then printf '%s\n' /etc/profile.d/*.sh; else command run-parts "$@"; fi; }
GLOBIGNORE='/etc/profile.d/Z99-cloud*'
shopt -u dotglob
{
  [ ! -r /etc/profile ] || IFS= read -rd '' devbox_text </etc/profile || :
  # shellcheck disable=SC2016 # Even the function costs a subshell, so the answer goes into the text where that is safe.
  case $devbox_text in
  *return* | *BASH_SOURCE*) . /etc/profile ;;
  *) eval "${devbox_text//'$(id -u)'/$EUID}" ;;
  esac
  unset GLOBIGNORE
  for devbox_file in ~/.bash_profile ~/.bash_login ~/.profile; do
    if [ -r "$devbox_file" ]; then
      . "$devbox_file"
      break
    fi
  done
} </dev/null || :
set +eu
[ "$PWD" = "$devbox_dir" ] || builtin cd "$devbox_dir" || :
set -f
IFS=: eval 'set -- $devbox_path'
for devbox_dir; do [[ :$PATH: == *":$devbox_dir:"* ]] || PATH=$PATH:$devbox_dir; done
set +f --
unset -f exec exit id run-parts read_environment
unset devbox_dir devbox_path devbox_file devbox_text
