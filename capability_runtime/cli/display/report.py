"""A stored run as `show` prints it."""

from collections.abc import Iterator

from rich.text import Text

from capability_runtime import CapabilityResult, CapabilityStatus, NodeReport
from capability_runtime.cli.display import words
from capability_runtime.cli.streams import styled
from capability_runtime.journal import RunInfo

_PLAIN_ITEMS, _ODD_ITEMS = 5, 20


def report_lines(info: RunInfo, result: CapabilityResult, *, whole: bool) -> Iterator[Text]:
    root, state, limit = result.node_report, words.state(info), None if whole else 300
    assert root
    spent = [words.duration(result.duration_ms / 1000), *words.spending(result.usage, in_full=True)]
    facts = {
        "run": info.run_id,
        "status": state,
        "owner": info.owner,
        "started": words.moment(info.created_at),
        "used": " · ".join(spent),
        "input": words.brief(root.input, limit),
        "output": result.status is CapabilityStatus.SUCCESS and words.brief(result.output, limit),
        "error": result.error_code and words.failure(result, max_lines=0),
    }
    for name, fact in facts.items():
        if fact:
            style = words.style(state) if name in ("status", "error") else ""
            yield Text.assemble((f"{name:9}", "dim"), styled(fact, style))
    yield Text()
    yield from _tree(root, None, "", "", whole)


def _tree(
    node: NodeReport, parent: NodeReport | None, lead: str, indent: str, whole: bool
) -> Iterator[Text]:
    yield Text.assemble((lead, "dim"), _headline(node, parent))
    children = node.children if whole else _worth_showing(node)
    hidden = len(node.children) - len(children)
    for detail, style in _details(node, whole and parent is not None):
        for line in detail.split("\n"):
            yield Text.assemble((indent + ("│ " if children else "  "), "dim"), styled(line, style))
    for child in children:
        branch, trunk = ("└─ ", "   ") if child is children[-1] and not hidden else ("├─ ", "│  ")
        yield from _tree(child, node, indent + branch, indent + trunk, whole)
    if hidden:
        yield Text(f"{indent}└─ … {words.count(hidden, 'more item')} (--all shows them)", "dim")


def _worth_showing(node: NodeReport) -> list[NodeReport]:
    """Of a long loop: its first items, and those where something happened."""
    if node.kind not in ("for_each", "repeat") or len(node.children) <= 2 * _PLAIN_ITEMS:
        return node.children
    odd = [item for item in node.children[_PLAIN_ITEMS:] if any(map(_is_odd, item.walk()))]
    worst = sorted(odd, key=lambda item: item.status != "failed")[:_ODD_ITEMS]
    kept = {item.path for item in worst}
    return node.children[:_PLAIN_ITEMS] + [item for item in odd if item.path in kept]


def _is_odd(node: NodeReport) -> bool:
    return node.status not in ("success", "skipped") or node.attempts > 1 or bool(node.approvals)


def _headline(node: NodeReport, parent: NodeReport | None) -> Text:
    name = node.path.removeprefix(parent.path).lstrip("/") if parent else node.path
    what = [] if node.kind in ("item", "branch", "call") else [node.kind]
    what += [it for it in (node.capability, node.metadata.get("model")) if it and it != name]
    facts = [] if node.status in ("success", "failed") else [node.status]
    if node.kind == "for_each" and "total_planned" in node.metadata:
        done, total = node.metadata["completed_iterations"], node.metadata["total_planned"]
        facts.append(f"{done:,} of {words.count(total, 'item')}")
    if node.status not in ("skipped", "pending", "running"):
        facts.append(words.duration(node.duration_ms / 1000))
    facts += words.spending(node.usage)
    if node.attempts > 1:
        facts.append(words.count(node.attempts, "attempt"))
    return Text.assemble(
        words.mark(node.status),
        styled(f" {name}", "bold"),
        styled("".join(f" {it}" for it in what)),
        (f"  {' · '.join(facts)}", "dim"),
    )


def _details(node: NodeReport, with_values: bool) -> Iterator[tuple[str, str]]:
    if with_values:
        for name, value in (("input", node.input), ("output", node.output)):
            if value is not None:
                yield f"{name}: {words.brief(value, None)}", "dim"
    for approval in node.approvals:
        said = ["approved" if approval.get("approved") else "denied"]
        said += [f"by {approval['by']}"] if approval.get("by") else []
        said += [f"at {words.moment(approval['at'])}"]
        said += ["(always)"] if approval.get("remember") else []
        said += (
            [f"with the input {words.brief(approval['input'], 300)}"] if "input" in approval else []
        )
        reason = f": {approval['reason']}" if approval.get("reason") else ""
        yield " ".join(said) + reason, "cyan"
    if node.kind == "ask" and node.status == "success":
        by = f" by {node.metadata['by']}" if node.metadata.get("by") else ""
        yield f"answered{by}: {words.brief(node.output, 300)}", "cyan"
    if node.kind == "agent" and node.skills_used:
        yield f"skills used: {', '.join(node.skills_used)}", "cyan"
    for artifact in node.artifacts:
        if artifact["path"] == node.path:
            yield f"artifact {artifact['id']}: {words.count(artifact['chars'], 'character')}", "dim"
    if node.status == "abandoned":
        yield "It was cut off while it ran, and may or may not have taken effect.", "yellow"
    if node.error and not any(child.error and child.error in node.error for child in node.children):
        code = f"{node.error_code}: " if node.error_code else ""  # only where it arose
        yield code + node.error.removeprefix(f"{node.path}: "), "red"
        if node.traceback:
            yield node.traceback.rstrip(), "dim"
