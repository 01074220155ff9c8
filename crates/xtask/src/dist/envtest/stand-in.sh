#!/bin/sh
# Runs the Coracle in this script's folder as NAME.
script=$0
if [ -L "$script" ]; then script=$(readlink -f "$script"); fi
case $script in
  */*) exec "${script%/*}/coracle" NAME "$@" ;;
  *) exec ./coracle NAME "$@" ;;
esac
