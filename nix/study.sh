# shellcheck shell=bash disable=SC2154 # Nix defines the variables in lower case.
PATH=$PATH:$tools
exec "$testbed" study "$study" "$@"
