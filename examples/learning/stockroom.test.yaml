# The quirks that the agent has to learn.
manifest: stockroom.yaml
cases:
  - name: the stockroom does not know a part by its name
    run: count_stock
    input: {part: hinge}
    expect:
      error_code: FUNCTION_ERROR

  - name: the catalogue has the number and the size of a pack
    run: find_part
    input: {name: Hinges}
    expect:
      output: [{number: P-104, name: hinge, pieces_per_pack: 12}]

  - name: stock is counted in packs
    run: count_stock
    input: {part: P-104}
    expect:
      output: 7 packs
