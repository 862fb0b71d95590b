#!/bin/sh
# Run as root: makes folder $1 and gives it to owner $2. A folder that holds
# anything keeps its owner, since it may be /etc.
umask 022
[ -d "$1" ] || [ ! -e "$1" ] || exit 64
mkdir -p "$1" && cd "$1" || exit
for name in * .[!.]* ..?*; do
	if [ "$name" != lost+found ] && { [ -e "$name" ] || [ -L "$name" ]; }; then
		exit 65
	fi
done
chown "$2" . && chmod u+rwx .
