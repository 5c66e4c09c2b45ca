functions:
  count_stock: {run: "stockroom.py:count_stock", read_only: true}
  find_part: {run: "stockroom.py:find_part", read_only: true}

agents:
  storekeeper:
    instructions: Answer questions about the stockroom with your tools. Count in single pieces.
    tools: [count_stock, find_part]
    skills: auto
    learn: true
