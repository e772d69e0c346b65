name: lameduck
description: Find or rehearse Kubernetes workloads that stop badly, and annotate the pull request
inputs:
  paths:
    description: Files and folders to check, one a line
    default: "."
  args:
    description: Further options for the command, one a line, such as --fail-on=warning
    default: ""
  command:
    description: Either check, which reads `paths`, or rehearse, which runs the rehearsals in .lameduck.toml
    default: check
  rehearsal:
    description: With rehearse, the name of the only rehearsal to run
    default: ""
runs:
  using: composite
  steps:
    - name: Validate the inputs
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        REHEARSAL: ${{ inputs.rehearsal }}
      run: |
        if [ "$COMMAND" != check ] && [ "$COMMAND" != rehearse ]; then
          echo "::error::The input 'command' must be check or rehearse."
          exit 2
        fi
        if [ "$COMMAND" = check ] && [ -n "$REHEARSAL" ]; then
          echo "::error::The input 'rehearsal' needs 'command: rehearse'."
          exit 2
        fi
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install lameduck
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.command == 'rehearse' && '[grpc]' || '' }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/lameduck"
        "$RUNNER_TEMP/lameduck/bin/pip" install --quiet "$GITHUB_ACTION_PATH$EXTRAS"
    - name: Rehearse
      if: inputs.command == 'rehearse'
      shell: bash
      env:
        REHEARSAL: ${{ inputs.rehearsal }}
        ARGS: ${{ inputs.args }}
      run: |
        words=()
        while IFS= read -r word; do
          [ -z "$word" ] || words+=("$word")
        done <<< "$REHEARSAL"$'\n'"$ARGS"
        annotations=$(mktemp "$RUNNER_TEMP/lameduck-XXXXXX")
        # An error shows the program's last lines, which must not be read as workflow commands.
        token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$token"
        status=0
        {
          "$RUNNER_TEMP/lameduck/bin/lameduck" rehearse --format=github "${words[@]}" > "$annotations"
        } 2>&1 || status=$?
        echo "::$token::"
        cat "$annotations"
        exit "$status"
    - name: Check
      if: inputs.command == 'check'
      shell: bash
      # Inputs come through the environment, so that no value is ever read as shell code.
      env:
        PATHS: ${{ inputs.paths }}
        ARGS: ${{ inputs.args }}
      run: |
        words=()
        while IFS= read -r word; do
          [ -z "$word" ] || words+=("$word")
        done <<< "$ARGS"$'\n--\n'"$PATHS"
        "$RUNNER_TEMP/lameduck/bin/lameduck" check --format=github "${words[@]}"
