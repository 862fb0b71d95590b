# shellcheck shell=sh
# Finding and installing the agent. Its file's name holds its version, so one of another devbox is never run.

# find_agent VERSION HOME sets agent, or exits with a status that names the guest's processor.
find_agent() {
  for agent in "/usr/local/lib/devbox/agent-$1" "$2/.local/state/devbox/agent-$1"; do
    if [ -x "$agent" ] && [ -s "$agent" ]; then return; fi
  done
  case $(uname -m) in
  x86_64) exit 80 ;;
  aarch64) exit 81 ;;
  esac
  echo "devbox has no agent for a guest of type $(uname -m)" >&2
  exit 82
}

# install_agent VERSION FOLDER SIZE takes the program from standard input.
install_agent() {
  umask 022
  mkdir -p "$2"
  cd "$2" || exit
  cat >"new-$$"
  if [ "$(wc -c <"new-$$")" -ne "$3" ]; then
    rm -f "new-$$"
    echo 'the agent did not arrive whole' >&2
    exit 1
  fi
  chmod 755 "new-$$"
  sync "new-$$" 2>/dev/null || sync
  mv -f "new-$$" "agent-$1"
  for old in agent-*; do [ "$old" = "agent-$1" ] || rm -f "$old"; done
  relabel -R .
  [ -x "agent-$1" ] || { echo "programs in $2 may not be run" >&2 && exit 1; }
}

# leave_agent WORD... starts the agent in the background, and sets waiter to its process id once it waits.
leave_agent() {
  waiter=$("$agent" "$@" &)
  [ -n "$waiter" ]
}
