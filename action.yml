name: Set up Coracle
description: Installs the coracle program from a release, checks its checksum, and puts it on PATH

inputs:
  version:
    description: A release's tag, such as v0.1.0, or latest. The default is this action's tag, or latest if it is not used by a tag
    required: false
  download-url:
    description: The URL or the folder that has the release's files, if they are not in a release of this action's repository
    required: false
  envtest:
    description: Whether to set KUBEBUILDER_ASSETS, so that envtest suites in later steps run on Coracle
    required: false
    default: "false"

outputs:
  version:
    description: The version that was installed, such as 0.1.0
    value: ${{ steps.install.outputs.version }}
  kubebuilder-assets:
    description: A folder for KUBEBUILDER_ASSETS
    value: ${{ steps.install.outputs.kubebuilder-assets }}

runs:
  using: composite
  steps:
    - id: install
      shell: sh
      run: sh "$GITHUB_ACTION_PATH/.github/set-up.sh"
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_DOWNLOAD_URL: ${{ inputs.download-url }}
        INPUT_ENVTEST: ${{ inputs.envtest }}
