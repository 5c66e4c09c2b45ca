functions:
  git_log:
    read_only: true
    input_schema: {repo: string, range: string, limit: integer}
    # No shell is involved, and after --end-of-options git cannot take the range for an option.
    command:
      - git
      - -C
      - ${{ input.repo }}
      - log
      - --no-merges
      - --no-show-signature
      - --encoding=UTF-8
      - -z
      - --format=%h %s
      - --max-count=${{ input.limit }}
      - --end-of-options
      - ${{ input.range }}
      - --
  parse_log: {run: "notes.py:parse_log", read_only: true}
  write_notes: {run: "notes.py:write_notes", read_only: true}

agents:
  sort_commit:
    instructions: |
      Sort a git commit into one kind, by its subject.
      feature: adds something new to the product.
      fix: corrects wrong behaviour.
      docs: changes documentation.
      internal: only tests, refactoring or the build.

      Examples:
      "Add export to CSV" is feature.
      "Stop the crash on an empty file" is fix.
      "Explain proxies in the README" is docs.
      "Test the parser on long lines" is internal.
      "Support dark mode" is feature.
      "Split the config module" is internal.
      "Add the sync, backup and restore tools" is feature.
      "Connect to printers over Bluetooth" is feature.
    input_schema: {subject: string}
    prompt: "Commit: ${{ input.subject | truncate(300) }}"
    output_schema:
      kind: {enum: [feature, fix, docs, internal]}
    settings: {temperature: 0}

workflows:
  release_notes:
    description: Writes release notes in Markdown from a git repository's log.
    input_schema:
      repo: {type: string, default: ".", description: A folder in the repository.}
      range: {type: string, default: HEAD, minLength: 1, description: Such as v1.0..HEAD.}
      limit: {type: integer, default: 20, minimum: 1, description: How many of the newest commits.}
    steps:
      - id: log
        call: git_log
        input:
          repo: ${{ input.repo }}
          range: ${{ input.range }}
          limit: ${{ input.limit }}
      - id: commits
        call: parse_log
        input:
          log: ${{ steps.log.stdout }}
      - id: sorted
        for_each: ${{ steps.commits }}
        concurrency: 4
        call: sort_commit
        input:
          subject: ${{ item.subject }}
      - id: notes
        call: write_notes
        input:
          commits: ${{ steps.commits }}
          kinds: ${{ steps.sorted | map(attribute='kind') | list }}
