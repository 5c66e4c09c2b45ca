# Every section, step kind and short form.
version: 1
models:
  local: {model: small, base_url: "http://127.0.0.1:9/v1", profile: ollama, fallback: spare}
  spare: {profile: {extends: generic, attempts: 2}, price: {input: 1, output: 2.5}}
mcp_servers:
  wiki: {command: [wiki-server], approval: [edit], idempotent: true}

functions:
  shorten: "textwrap:dedent"
  publish: {command: [echo, "${{ input.text }}"], approval: "${{ input.text | length > 9 }}"}
  unused: {command: [echo, 1], check: false}

agents:
  writer:
    model: local
    tools: [shorten, critic, builtin.shell, wiki.*, wiki.edit]
    skills: auto
  critic:
    output_schema:
      good: boolean
      notes: [{fields: {line: integer, text: {type: string, default: ""}}}]

workflows:
  article:
    input_schema: {topics: [string], urgent: {type: boolean, default: false}}
    steps:
      - id: drafts
        for_each: ${{ input.topics }}
        item_name: topic
        concurrency: 4
        fail_strategy: skip
        steps:
          - id: rounds
            max_iterations: 3
            until: ${{ steps.verdict.good }}
            repeat:
              - {id: draft, call: writer, input: "${{ topic }}", retry: {attempts: 2}}
              - {id: verdict, call: critic, input: "${{ steps.draft }}", timeout_s: 30}
      - id: route
        switch: ${{ input.urgent }}
        cases:
          true: []
          false:
            - {id: cool_off, sleep: 60}
        default:
          - {id: lost, fail: No such route.}
      - id: both
        join: best_effort
        parallel:
          facts: [{id: checked, call: research, input: {topics: "${{ input.topics }}"}}]
          editor: [{id: agreed, ask: "Publish it?", answer: boolean, expires_s: 3600}]
      - id: published
        when: ${{ input.urgent }}
        on_error: continue
        call: publish
        input: {text: done}

  research:
    engine: dataflow
    input_schema: {topics: [string]}
    steps:
      - {id: pages, for_each: "${{ input.topics }}", call: wiki.search, input: {q: "${{ item }}"}}
      - {id: title, call: shorten, input: {text: Facts}}
      - {id: count, value: "${{ steps.pages | length }}"}
      - {id: logged, value: true, after: [title]}
      - {id: report, value: "${{ steps.title }}: ${{ steps.count }}"}
      - {id: pause, sleep: 1}
      - {id: last, value: 1}
