# shellcheck shell=bash disable=SC1090,SC1091,SC2317 # the profile calls these functions
# What `bash -l` does, in the bash that sshd has started, and with as few processes as can be. It needs environment.sh.
# It is no function, in which a profile's `declare` would be local.

read_environment
unset line name value
devbox_dir=$PWD devbox_path=$PATH:
# The profile must not take the shell away from the command.
exec() { [ "$BASH_SUBSHELL" = 0 ] || builtin exec "$@"; }
exit() { [ "$BASH_SUBSHELL" = 0 ] || builtin exit "$@"; }
# Debian's profile starts these two. cloud-init's parts start more, and only print.
id() { if [ "$*" = -u ]; then echo "$EUID"; else command id "$@"; fi; }
run-parts() { if [[ $* == '--list '*' /etc/profile.d' ]]; then printf '%s\n' /etc/profile.d/*.sh; else command run-parts "$@"; fi; }
GLOBIGNORE='/etc/profile.d/Z99-cloud*'
shopt -u dotglob
{
  [ ! -r /etc/profile ] || . /etc/profile
  unset GLOBIGNORE
  for devbox_file in ~/.bash_profile ~/.bash_login ~/.profile; do
    if [ -r "$devbox_file" ]; then
      . "$devbox_file"
      break
    fi
  done
} </dev/null || :
set +eu --
builtin cd "$devbox_dir" || :
while [ -n "$devbox_path" ]; do
  [[ :$PATH: == *":${devbox_path%%:*}:"* ]] || PATH=$PATH:${devbox_path%%:*}
  devbox_path=${devbox_path#*:}
done
unset -f exec exit id run-parts read_environment
unset devbox_dir devbox_path devbox_file
