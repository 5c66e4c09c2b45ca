"""A model that plays the agent, the extractor and the auditor, and skills as people write them."""

import asyncio
import inspect
import json
import re

from capability_runtime import AgentSpec, function
from tests.helpers import runtime_with
from tests.model_server import call

PROPOSAL = {
    "title": "Refund a duplicate charge",
    "problem": "A customer was charged twice for one order.",
    "solution": "Compare the payments and refund the later one.",
    "steps": ["Look the order up.", "Compare its payments.", "Refund the later payment."],
    "tags": ["billing", "refund", "payments"],
    "confidence": 0.9,
}
NAME = "refund-a-duplicate-charge"
TASK = "I was charged twice, please refund me."


@function(idempotent=True)
async def lookup(order: str = "", **more) -> str:
    """Look an order up."""
    return f"order {order} has two payments"


def agent(**fields):
    return AgentSpec(**{"id": "clerk", "instructions": "Help.", "tools": ["lookup"], **fields})


def write_skill(folder, name, description="Sorts the mail.", body="Read it first.", header=""):
    (folder / name).mkdir(parents=True, exist_ok=True)
    file = folder / name / "SKILL.md"
    file.write_text(f"---\nname: {name}\ndescription: {description}\n{header}---\n{body}\n")
    return file


def offered(request):
    task = next(m["content"] for m in reversed(request.messages) if m["role"] == "user")
    return re.findall(r"^- (\S+): ", task if isinstance(task, str) else task[-1]["text"], re.M)


def diligent(request):
    """Loads the first skill on offer, or else uses its tool, and then answers."""
    if request.messages[-1]["role"] == "tool":
        return "Done."
    names = offered(request)
    return call("load_skill", name=names[0]) if names else call("lookup", order="A1")


class Cast:
    """Each role is a reply, a list of replies, or a function of the request."""

    def __init__(self, acts=diligent, extracts=PROPOSAL, audits=None):
        self.roles = {"acts": acts, "extracts": extracts, "audits": audits}
        self.asked = {role: [] for role in self.roles}

    async def __call__(self, request):
        system = str(request.messages[0]["content"])
        role = {"You read": "extracts", "You judg": "audits"}.get(system[:8], "acts")
        self.asked[role].append(request)
        reply = self.roles[role]
        reply = reply.pop(0) if isinstance(reply, list) else reply
        reply = reply(request) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return json.dumps(reply) if isinstance(reply, dict) and "role" not in reply else reply

    def runtime(self, *specs, **config):
        self.events = []
        return runtime_with(lookup, *specs, backend=self, on_event=self._hear, **config)

    async def _hear(self, event):
        self.events.append(event)

    def heard(self, type):
        return [event for event in self.events if event.type == type]

    def results(self):
        return [m["content"] for m in self.asked["acts"][-1].messages if m["role"] == "tool"]


async def never(request):
    await asyncio.Event().wait()
