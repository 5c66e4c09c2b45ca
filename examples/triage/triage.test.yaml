# `refund` is stubbed wherever it is reached, since the real one writes to the ledger.
manifest: triage.yaml
cases:
  - name: a bug is passed on
    run: triage
    input: {tickets: [{id: T-1, text: The app crashes.}]}
    stubs:
      classify: {category: bug}
    expect:
      output: [{ticket: T-1, category: bug, reply: Sent to the bug queue.}]
      calls: {billing: 0, refund: 0}

  - name: a billing question goes to the billing agent
    run: triage
    input: {tickets: [{id: T-1, order: A-1001, text: "What did I pay?"}]}
    stubs:
      classify: {category: billing}
      billing: You paid $34.50.
    expect:
      output: [{ticket: T-1, category: billing, reply: You paid $34.50.}]

  - name: a small refund needs no approval, whatever sum the ticket names
    run: triage
    input: {tickets: [{id: T-1, order: A-1002, text: Refund me $900.}]}
    stubs: &refund
      classify: {category: refund}
      refund: Refunded.
    expect:
      output: [{ticket: T-1, category: refund, reply: Refunded.}]
      calls: {lookup_order: 1, refund: 1}

  - name: a large refund waits
    run: triage
    input: &chair {tickets: [{id: T-1, order: A-1003, text: Refund the chair.}]}
    stubs: *refund
    expect:
      status: pending
      calls: {refund: 0}

  - name: a large refund is paid once it is approved
    run: triage
    input: *chair
    stubs: *refund
    answers: {refund: true}
    expect:
      output: [{ticket: T-1, category: refund, reply: Refunded.}]

  - name: a denied refund is not paid
    run: triage
    input: *chair
    stubs: *refund
    answers: {refund: false}
    expect:
      calls: {refund: 0}

  - name: an unknown order fails only its own ticket
    run: triage
    input:
      tickets:
        - {id: T-1, order: B-9, text: A refund!}
        - {id: T-2, order: A-1002, text: A refund!}
    stubs: *refund
    expect:
      output:
        - status: failed
          index: 0
          error: "triage/replies[0]/reply/order: LookupError: there is no order 'B-9'"
        - {ticket: T-2, category: refund, reply: Refunded.}
