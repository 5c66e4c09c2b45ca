# No test reaches a model: a stub stands in for an agent. Functions run for real.
manifest: feedback.yaml
cases:
  - name: a question is answered
    run: feedback
    input: {message: "How do I export my notes?"}
    stubs:
      classify: {kind: question}
      helper: Choose File, then Export.
    expect:
      output: {kind: question, reply: "Choose File, then Export."}
      calls: {file_bug: 0}

  - name: a bug is filed once it is approved
    run: feedback
    input: {message: Saving crashes.}
    stubs:
      classify: {kind: bug}
    answers: {file_bug: true}
    expect:
      output: {kind: bug, reply: "Filed: Saving crashes."}

  - name: a denial fails the run
    run: feedback
    input: {message: Saving crashes.}
    stubs:
      classify: {kind: bug}
    answers: {file_bug: false}
    expect:
      error_code: APPROVAL_DENIED

  - name: the help pages can be searched
    run: search_help
    input: {query: I forgot my password}
    expect:
      output: ["Choose Settings, then Account, to change your password."]
