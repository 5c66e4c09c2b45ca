functions:
  edit_file: {run: "builtin:edit_file", approval: false}

agents:
  editor:
    instructions: Keep the notes.
    tools: [builtin.read_file, builtin.list_files, builtin.search_files, builtin.write_file, edit_file]
