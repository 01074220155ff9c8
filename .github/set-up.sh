#!/bin/sh
# The step of action.yml. It is a file of its own so that it can be linted and tested away from GitHub.
set -eu

case $INPUT_ENVTEST in
  true | false) ;;
  *) echo "error: the input envtest must be true or false" >&2 && exit 1 ;;
esac

releases=$GITHUB_SERVER_URL/${ACTION_REPOSITORY:-$GITHUB_REPOSITORY}/releases
case $ACTION_REF in
  v*.*.*) version=${INPUT_VERSION:-$ACTION_REF} ;;
  *) version=${INPUT_VERSION:-latest} ;;
esac
case $version in
  latest) from=$releases/latest/download ;;
  *) from=$releases/download/v${version#v} ;;
esac

dir=$RUNNER_TEMP/coracle
PATH=$dir/bin:$PATH
sh "$GITHUB_ACTION_PATH/install.sh" --from "${INPUT_DOWNLOAD_URL:-$from}" --to "$dir/bin"
printed=$(coracle --version)
assets=$(coracle envtest "$dir/envtest")

echo "$dir/bin" >>"$GITHUB_PATH"
printf 'version=%s\nkubebuilder-assets=%s\n' "${printed#coracle }" "$assets" >>"$GITHUB_OUTPUT"
if [ "$INPUT_ENVTEST" = true ]; then echo "KUBEBUILDER_ASSETS=$assets" >>"$GITHUB_ENV"; fi
