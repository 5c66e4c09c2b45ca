"""The package's own classes, from what the server has sent. Fields of later releases are left."""

from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

from capability_runtime.errors import ErrorCode
from capability_runtime.protocol.store import RunInfo
from capability_runtime.specs.results import (
    CapabilityResult,
    CapabilityStatus,
    NodeReport,
    RunWarning,
    Usage,
    Wait,
)
from capability_runtime.specs.values import JsonObject

T = TypeVar("T")


def build(kind: type[T], wire: JsonObject, **own: Any) -> T:
    known = {it.name: wire[it.name] for it in fields(kind) if it.name in wire}  # type: ignore[arg-type]
    return kind(**known | own)


def info_from(wire: JsonObject) -> RunInfo:
    return build(RunInfo, wire, status=CapabilityStatus(wire["status"]))


def report_from(wire: JsonObject) -> NodeReport:
    children = [report_from(child) for child in wire["children"]]
    return build(NodeReport, wire, usage=build(Usage, wire["usage"]), children=children)


def result_from(wire: JsonObject) -> CapabilityResult:
    return build(
        CapabilityResult,
        wire,
        error_code=wire["error_code"] and ErrorCode(wire["error_code"]),
        waits=[build(Wait, wait) for wait in wire["waits"]],
        warnings=[RunWarning(warning) for warning in wire.get("warnings", ())],
        usage=build(Usage, wire["usage"]),
        _report=partial(report_from, wire["node_report"]),
    )
