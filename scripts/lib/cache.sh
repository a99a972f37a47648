# shellcheck shell=bash
# Messages, and the folder that holds all that the scripts install without root.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ddplaunch
# shellcheck disable=SC2034 # Used by the files that are sourced after this one.
LIB=$(realpath "${BASH_SOURCE[0]%/*}")

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

cores() { echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"; }

# once FOLDER COMMAND...: has the command fill a folder in the cache, unless that same command has done so. One that was
# interrupted leaves no mark, and so runs again. Bash ignores `set -e` in the command, which must check each step.
once() {
  local folder=$1
  shift
  [[ $(cat "$folder/.made-by" 2>/dev/null) == "$*" ]] && return 0
  mkdir -p "${folder%/*}" || die "cannot write to $CACHE; set XDG_CACHE_HOME to a folder of your own"
  say "installing into $folder"
  rm -rf "$folder"
  "$@" >&2 || die "could not install into $folder; run this again to go on, as finished downloads are kept"
  echo "$*" >"$folder/.made-by"
}

# write_wrapper FILE SHELL_TEXT: a program that runs the text, followed by its own arguments.
write_wrapper() {
  mkdir -p "${1%/*}" && printf '#!/bin/sh\n%s "$@"\n' "$2" >"$1" && chmod +x "$1"
}
