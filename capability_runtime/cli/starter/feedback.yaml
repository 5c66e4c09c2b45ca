# yaml-language-server: $schema=manifest.schema.json

functions:
  search_help: {run: "tools.py:search_help", read_only: true}
  # Each call waits for a person's approval, for as long as that takes.
  file_bug: {run: "tools.py:file_bug", approval: true}

agents:
  classify:
    instructions: Say whether the message asks a question, or reports a bug.
    output_schema:
      kind: {enum: [question, bug]}

  helper:
    instructions: Search the help pages, then answer the question in one sentence.
    tools: [search_help]

workflows:
  feedback:
    description: Answers a question, or files a bug.
    input_schema:
      message: {type: string, default: "How do I export my notes?"}
    steps:
      - id: sorted
        call: classify
        input: ${{ input.message }}
      - id: reply
        switch: ${{ steps.sorted.kind }}
        cases:
          question:
            - id: answered
              call: helper
              input: ${{ input.message }}
          bug:
            - id: filed
              call: file_bug
              input:
                report: ${{ input.message }}
    output:
      kind: ${{ steps.sorted.kind }}
      reply: ${{ steps.reply }}
