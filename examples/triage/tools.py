"""A made-up shop: its order book, and a ledger file in place of a payment service."""

import json
from pathlib import Path

from capability_runtime import ExecutionContext

LEDGER = Path(".caprt/refunds.jsonl")
ORDERS = {
    "A-1001": {"item": "desk lamp", "total": 34.5, "currency": "USD", "paid_by": "card"},
    "A-1002": {"item": "mug", "total": 12.0, "currency": "USD", "paid_by": "card"},
    "A-1003": {"item": "office chair", "total": 240.0, "currency": "USD", "paid_by": "transfer"},
}


def lookup_order(order_id: str) -> dict:
    """Look up an order's item, total charge and payment method."""
    if order_id not in ORDERS:
        raise LookupError(f"there is no order '{order_id}'")
    return ORDERS[order_id]


def refund(order_id: str, amount: float, context: ExecutionContext) -> str:
    """Pay an order back."""
    # The key survives retries and crashes, so a call that runs again finds its own line.
    key = context.idempotency_key
    LEDGER.parent.mkdir(exist_ok=True)
    with LEDGER.open("a+", encoding="utf-8") as ledger:
        ledger.seek(0)
        if all(json.loads(line)["key"] != key for line in ledger):
            ledger.write(json.dumps({"key": key, "order": order_id, "amount": amount}) + "\n")
    return f"We have refunded ${amount:.2f} for order {order_id}."
