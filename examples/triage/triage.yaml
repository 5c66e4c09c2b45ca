functions:
  lookup_order: {run: "tools.py:lookup_order", read_only: true}
  refund:
    run: tools.py:refund
    idempotent: true  # it pays once for each idempotency key
    approval: ${{ input.amount > 50 }}

agents:
  classify:
    instructions: |
      Sort a support ticket into one category.
      refund: the customer asks for their money back.
      billing: a question about a charge, a payment or an invoice.
      bug: the app or the website does not work.
      other: anything else.

      Examples:
      "When was my card charged for order Z-1?" is billing.
      "The search page shows an error." is bug.
      "I returned order Z-2 and want my money back." is refund.
      "Are you hiring?" is other.
    input_schema: {text: string}
    prompt: "Ticket: ${{ input.text }}"
    output_schema:
      category: {enum: [refund, billing, bug, other]}
    settings: {temperature: 0}

  billing:
    description: Answers a question about an order.
    instructions: Look the order up, then answer the customer in one sentence.
    tools: [lookup_order]
    max_turns: 4
    settings: {temperature: 0, max_tokens: 200}

workflows:
  triage:
    description: Sorts support tickets, and answers or passes on each one.
    input_schema:
      tickets:
        - fields:
            id: string
            text: string
            order: {type: string, default: ""}
    steps:
      - id: replies
        for_each: ${{ input.tickets }}
        concurrency: 4
        fail_strategy: collect  # a bad ticket does not stop the others,
        max_failures: 3         # but a model that is down does
        steps:
          - id: sorted
            call: classify
            input:
              text: ${{ item.text }}
          - id: reply
            switch: ${{ steps.sorted.category }}
            cases:
              billing:
                - id: answered
                  call: billing
                  input:
                    message: "Order ${{ item.order or 'unknown' }}: ${{ item.text }}"
              refund:
                # The amount comes from the order book, never from the ticket or the model.
                - id: order
                  call: lookup_order
                  input:
                    order_id: ${{ item.order }}
                - id: refunded
                  call: refund
                  input:
                    order_id: ${{ item.order }}
                    amount: ${{ steps.order.total }}
            default:
              - id: passed_on
                value: Sent to the ${{ steps.sorted.category }} queue.
          - id: summary
            value:
              ticket: ${{ item.id }}
              category: ${{ steps.sorted.category }}
              reply: ${{ steps.reply }}
