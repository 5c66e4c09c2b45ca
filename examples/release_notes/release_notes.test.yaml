# git is stubbed, so that these pass in any folder.
manifest: release_notes.yaml
cases:
  - name: each commit is sorted and listed
    run: release_notes
    stubs:
      git_log: {stdout: "b2 Fix the crash\0a1 Fix *all* typos\0", stderr: "", exit_code: 0}
      sort_commit: {kind: fix}
    expect:
      output: |-
        # Release notes

        ## Fixes

        - `b2` Fix the crash
        - `a1` Fix \*all\* typos
      calls: {sort_commit: 2}

  - name: an empty range costs no model call
    run: release_notes
    input: {range: HEAD..HEAD}
    stubs:
      git_log: {stdout: "", stderr: "", exit_code: 0}
    expect:
      output: "# Release notes\n\nNo changes."
      calls: {sort_commit: 0}

  - name: the groups come in a fixed order
    run: write_notes
    input:
      commits: [{hash: b2, subject: Explain search}, {hash: a1, subject: Add search}]
      kinds: [docs, feature]
    expect:
      output: |-
        # Release notes

        ## Features

        - `a1` Add search

        ## Documentation

        - `b2` Explain search

  - name: a limit of 0 is refused
    run: release_notes
    input: {limit: 0}
    expect:
      error_code: INVALID_INPUT
