#!/bin/sh
# Prints what path $1 is, as the destination of a copy: a word, a space and the
# absolute path, ended by a NUL. A symlink to a file stands for that file.
cd || exit
case $1 in
/*) path=$1 ;;
*) path=$PWD/$1 ;;
esac
if [ -d "$path" ]; then
	what=folder
elif [ -f "$path" ]; then
	what='file'
	if [ -L "$path" ]; then
		path=$(readlink -f "$path" && echo .) || exit
		path=${path%??}
	fi
elif [ -e "$path" ]; then
	what=special
elif [ -d "${path%/*}/" ]; then
	what=new
else
	what=nowhere
fi
printf '\0%s %s\0' "$what" "$path"
