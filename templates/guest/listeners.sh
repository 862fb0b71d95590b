# shellcheck shell=sh
# Finding the TCP ports that a guest listens on. A look starts no process, so that it can be repeated for ever.

# add_listeners TABLE adds ADDRESS,USER,INODE to found for each listening socket. The kernel lists those first.
add_listeners() {
  [ -r "$1" ] || return 0
  {
    read -r _ || return 0
    while read -r _ address _ state _ _ _ user _ inode _ && [ "$state" = 0A ]; do
      found="$found $address,$user,$inode"
    done
  } <"$1"
}

# count_sockets sets counts, which is far cheaper to read than the tables, and changes with them.
count_sockets() {
  all='' tcp='' tcp6=''
  [ ! -r "$proc/net/sockstat" ] || { read -r all && read -r tcp; } <"$proc/net/sockstat" || :
  [ ! -r "$proc/net/sockstat6" ] || read -r tcp6 <"$proc/net/sockstat6" || :
  counts="$all $tcp $tcp6"
}

# print_owners INODE... prints INODE,PROGRAM for each of these sockets. Init only holds a socket for another program.
print_owners() {
  # shellcheck disable=SC2012 # BusyBox's find cannot read links
  LC_ALL=C ls -ln "$proc"/[0-9]*/fd/ "$proc/net/tcp" 2>/dev/null | awk -v wanted=" $* " '
    /\/fd\/?:$/ { dir = $0; sub(/fd\/?:$/, "", dir) }
    $NF ~ /^socket:/ && dir !~ /\/1\/$/ {
      inode = $NF; gsub(/[^0-9]/, "", inode)
      if (!index(wanted, " " inode " ") || inode in named) next
      name = ""; getline name <(dir "comm"); close(dir "comm")
      gsub(/[^A-Za-z0-9_.+-]/, "_", name)
      named[inode]; printf " %s,%s", inode, name
    }' || :
  echo
}

# answer_requests PROC answers each line of its input with one line.
answer_requests() {
  proc=$1 counts=''
  while read -r request inodes; do
    if [ "$request" = owners ]; then
      print_owners "$inodes"
      continue
    fi
    before=$counts found=''
    count_sockets
    if [ "$request" = glance ] && [ "$counts" = "$before" ]; then
      echo same
      continue
    fi
    add_listeners "$proc/net/tcp"
    add_listeners "$proc/net/tcp6"
    echo "$found"
  done
}
