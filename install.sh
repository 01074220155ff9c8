#!/bin/sh
# Installs the `coracle` program from a release, after checking the archive against the release's SHA256SUMS.
set -eu

# `cargo xtask dist` writes the address here, in the copy of this script that is part of a release.
release_url=''

usage() {
  cat <<'END'
usage: install.sh [--from ADDRESS] [--to FOLDER]

  --from  The URL or the folder that has the release's files. The default is $CORACLE_DOWNLOAD_URL, or else this
          script's folder if the archive is there, or else the release that this script is part of.
  --to    Where to put the program. The default is ~/.local/bin.
END
}

fail() {
  printf 'error: %s\n' "$1" >&2
  exit 1
}

# Prints this system under Go's names, as the archives have them.
detect_platform() {
  case $(uname -s) in
    Linux) os=linux ;;
    Darwin) os=darwin ;;
    *) fail "Coracle runs on Linux and macOS, and this is $(uname -s)" ;;
  esac
  case $(uname -m) in
    x86_64 | amd64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    *) fail "there is no release for the processor $(uname -m)" ;;
  esac
  # A shell under Rosetta reports an Intel processor.
  if [ "$os" = darwin ] && [ "$(sysctl -n hw.optional.arm64 2>/dev/null)" = 1 ]; then arch=arm64; fi
  echo "$os-$arch"
}

default_source() {
  # A script that is piped into the shell has no folder, and must not take what happens to be in the working one.
  if [ "${0##*/}" = install.sh ]; then
    for archive in "$(dirname -- "$0")"/coracle-*-"$platform".tar.gz; do
      if [ -f "$archive" ]; then
        dirname -- "$0"
        return
      fi
    done
  fi
  printf '%s\n' "$release_url"
}

# Copies one file of the release into the temporary folder.
fetch() {
  case $from in
    http://* | https://* | file://*)
      if command -v curl >/dev/null; then
        curl --fail --silent --show-error --globoff --location --proto-redir =https --retry 2 --output "$work/$1" "$from/$1"
      elif command -v wget >/dev/null; then
        wget -q -O "$work/$1" "$from/$1"
      else
        fail "downloading needs curl or wget"
      fi
      ;;
    *) cp -- "$from/$1" "$work/$1" ;;
  esac || fail "cannot get $from/$1"
}

sha256() {
  if command -v sha256sum >/dev/null; then
    sha256sum
  elif command -v shasum >/dev/null; then
    shasum -a 256
  else
    fail "checking the download needs sha256sum or shasum"
  fi
}

clean_up() {
  rm -rf -- "$work" ${staged:+"$staged"}
}

main() {
  from=${CORACLE_DOWNLOAD_URL:-}
  to=
  while [ $# -gt 0 ]; do
    case $1 in
      --from=*) from=${1#*=} ;;
      --to=*) to=${1#*=} ;;
      --from | --to)
        [ $# -gt 1 ] || fail "$1 needs a value"
        if [ "$1" = --from ]; then from=$2; else to=$2; fi
        shift
        ;;
      -h | --help) usage && return ;;
      *) fail "unknown argument $1: see --help" ;;
    esac
    shift
  done
  platform=$(detect_platform)
  [ -n "$from" ] || from=$(default_source)
  [ -n "$from" ] || fail "this copy of the script is not part of a release: name one with --from or CORACLE_DOWNLOAD_URL"
  from=${from%/}
  [ -n "$to" ] || to=${HOME:?is not set: name a folder with --to}/.local/bin

  staged=
  work=$(mktemp -d)
  trap clean_up EXIT
  trap 'exit 1' HUP INT TERM

  fetch SHA256SUMS
  listed=$(tr -d '\r' <"$work/SHA256SUMS" | grep -E "^[0-9a-f]{64} [ *]coracle-[0-9][0-9A-Za-z.+-]*-$platform\.tar\.gz\$") ||
    fail "$from/SHA256SUMS lists no archive for $platform"
  [ "$(echo "$listed" | wc -l)" -eq 1 ] || fail "$from/SHA256SUMS lists several archives for $platform"
  archive=${listed##*[ *]}
  fetch "$archive"
  actual=$(sha256 <"$work/$archive")
  [ "${actual%% *}" = "${listed%% *}" ] || fail "$archive does not match its checksum, so nothing was installed"
  tar -xzf "$work/$archive" -C "$work" || fail "cannot unpack $archive"

  mkdir -p -- "$to" || fail "cannot make $to"
  to=$(CDPATH='' cd -- "$to" && pwd)
  [ ! -d "$to/coracle" ] || fail "$to/coracle is a folder"
  # A rename replaces even a program that is running, and never leaves half of one.
  staged=$(mktemp "$to/.coracle.XXXXXX") || fail "cannot write to $to: choose another folder with --to"
  cp "$work/${archive%.tar.gz}/coracle" "$staged"
  chmod 755 "$staged"
  version=$("$staged" --version) || fail "the program does not run on this system. On Linux it needs glibc 2.17 or later"
  mv -f "$staged" "$to/coracle"

  printf 'Installed %s as %s\n' "$version" "$to/coracle"
  case :$PATH: in
    *:"$to":*) ;;
    *) printf 'Add %s to your PATH.\n' "$to" ;;
  esac
}

# Nothing runs before this last line, so a download of the script that breaks off does nothing.
main "$@"
