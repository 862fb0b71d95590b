# shellcheck shell=sh
# Running a user's command with all that a login gets. It needs environment.sh.
# It does without base.sh, whose settings the command would inherit.

# This runs once the profile has. It undoes what a profile does for a person's sake, and keeps each folder that was on PATH.
# shellcheck disable=SC2016
after_profile='set +eu; kill -USR1 "$DEVBOX_PARENT"; exec <&9 9<&-; cd "$DEVBOX_DIR"
while [ -n "$DEVBOX_PATH" ]; do
  case ":${PATH}:" in *":${DEVBOX_PATH%%:*}:"*) ;; *) PATH="${PATH}:${DEVBOX_PATH%%:*}" ;; esac
  DEVBOX_PATH=${DEVBOX_PATH#*:}
done
set -- "$DEVBOX_TEXT"; unset DEVBOX_PARENT DEVBOX_DIR DEVBOX_PATH DEVBOX_TEXT DEVBOX_NEXT
'

# with_profile TEXT runs the text in the user's login shell, whose profile gets no input.
# It leaves reached empty if the profile ends the shell first, as `exit` and `exec zsh` do.
# shellcheck disable=SC2016
with_profile() {
  read_environment
  reached='' text=$1 next=$after_profile'eval "set --; $1"'
  trap 'reached=yes' USR1 INT
  export SHELL="${SHELL:-/bin/sh}"
  # Other shells do not read /etc/profile.d, where installers put their settings.
  bourne=/bin/sh
  [ ! -x /bin/bash ] || bourne=/bin/bash
  case ${SHELL##*/} in
  sh | bash | dash | ash | ksh | mksh) set -- "$SHELL" -l -c 'eval "$DEVBOX_NEXT"' "${SHELL##*/}" ;;
  csh | tcsh) set -- "$bourne" -l -c 'eval "$DEVBOX_NEXT"' ;; # these take no command beside -l
  zsh) set -- "$bourne" -l -c 'exec "$SHELL" -l -c "$DEVBOX_NEXT"' ;;
  *)
    next=$after_profile'exec "$SHELL" -c "$1"'
    set -- "$bourne" -l -c 'exec "$SHELL" -l -c "exec sh -c \"\$DEVBOX_NEXT\""'
    ;;
  esac
  DEVBOX_PARENT=$$ DEVBOX_DIR=$PWD DEVBOX_PATH=$PATH: DEVBOX_TEXT=$text DEVBOX_NEXT=$next "$@" 9<&0 </dev/null
}

# without_profile TEXT is for when with_profile has not reached the text.
without_profile() {
  echo 'devbox: the login profile ends or replaces its shell, so this runs without it' >&2
  "$SHELL" -c "$1"
}

# user_command runs the text in DEVBOX_TEXT, with the shell in DEVBOX_SHELL or else the user's own.
user_command() {
  set -- "$DEVBOX_TEXT"
  if [ -n "$DEVBOX_SHELL" ] && ! SHELL=$(command -v "$DEVBOX_SHELL"); then
    echo "devbox: the guest has no $DEVBOX_SHELL; install it, or remove shell from the Devfile's ssh block" >&2
    return 127
  fi
  unset DEVBOX_TEXT DEVBOX_SHELL DEVBOX_RUN
  with_profile "$1"
  status=$?
  [ -z "$reached" ] || return $status
  without_profile "$1"
}
