name: Keep a lane's report
description: Shows its summary on the job's page, and uploads it for the site.
inputs:
  lane:
    description: The tox environment, which wrote c10d-report/LANE.
    required: true
runs:
  using: composite
  steps:
    - shell: bash
      env:
        SUMMARY: c10d-report/${{ inputs.lane }}/summary.md
      run: if [ -f "$SUMMARY" ]; then cat "$SUMMARY" >> "$GITHUB_STEP_SUMMARY"; fi
    - uses: actions/upload-artifact@v4
      with:
        name: report-${{ inputs.lane }}
        path: c10d-report
