# The shell is stubbed, so nothing is executed. Its approval still applies.
manifest: coder.yaml
cases:
  - name: the report stands when the tests pass
    run: fix
    input: A test fails.
    stubs:
      coder: I mended the median.
      builtin.shell: {stdout: "", stderr: OK, exit_code: 0}
    answers: {tests: true}
    expect:
      output: I mended the median.

  - name: the agent's word is not taken for it
    run: fix
    input: A test fails.
    stubs:
      coder: All tests pass.
      builtin.shell: {stdout: "", stderr: FAILED, exit_code: 1}
    answers: {tests: true}
    expect:
      error_code: WORKFLOW_FAILED

  - name: the tests do not run until a person allows it
    run: fix
    input: A test fails.
    expect:
      status: pending
      calls: {coder: 1, builtin.shell: 0}
