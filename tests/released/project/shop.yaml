functions:
  stock: {run: "shop.py:stock", idempotent: true}
  catalogue: {run: "shop.py:catalogue", idempotent: true}
  charge: {run: "shop.py:charge", approval: true}
  post: shop.py:post

agents:
  clerk:
    instructions: Settle the order.
    tools: [stock, charge]
    skills: auto
    learn: true

workflows:
  order:
    steps:
      - {id: catalogue, call: catalogue}
      - id: counts
        for_each: [tea, café, sold out]
        concurrency: 2
        fail_strategy: collect
        steps:
          - {id: count, call: stock, input: {item: "${{ item }}"}, retry: {attempts: 2, delay_s: 0}}
      - id: both
        parallel:
          money: [{id: paid, call: charge, input: {amount: 12.5}}]
          place: [{id: street, ask: "Where to?"}]
      - {id: pause, sleep: 0}
      - {id: sent, call: post, input: {to: "${{ steps.both.place }}"}}
    output:
      pages: ${{ steps.catalogue | length }}
      counts: ${{ steps.counts[:2] }}
      paid: ${{ steps.both.money }}
      sent: ${{ steps.sent }}
