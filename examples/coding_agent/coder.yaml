functions:
  # A built-in that writes or executes needs approval. Naming one anew can narrow that.
  edit_file:
    run: builtin:edit_file
    approval: ${{ input.path is credential_file }}

agents:
  coder:
    description: Changes the code in the current folder, and runs its tests.
    instructions: |
      You work on a small Python project. Read the code before you change it, and make the
      smallest change that does the job. Never change a test to make it pass.
      Run the tests with `python3 -m unittest`. When they pass, say what you changed.
    tools:
      - builtin.list_files
      - builtin.search_files
      - builtin.read_file
      - edit_file
      - builtin.write_file
      - builtin.shell
    max_turns: 15

workflows:
  fix:
    description: Has the agent do a job, and succeeds only if the tests then pass.
    input_schema: {message: string}
    steps:
      - id: report
        call: coder
        input:
          message: ${{ input.message }}
      - id: tests
        call: builtin.shell
        input:
          command: python3 -m unittest
      - id: verdict
        when: ${{ steps.tests.exit_code != 0 }}
        fail: "the tests still fail:\n${{ steps.tests.stderr }}"
    output: ${{ steps.report }}
