"""The host's own check of a run's final output."""

from dataclasses import replace

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.context import host_context
from capability_runtime.execution.position import Position
from capability_runtime.execution.run import format_exception
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import clone
from capability_runtime.views.report import report_of


async def validate_output(result: CapabilityResult, root: Position) -> CapabilityResult:
    run = root.run
    validator, mode = run.config.output_validator, run.config.output_validation_mode
    is_builtin = root.path.startswith("builtin.")
    if validator is None or mode == "off" or is_builtin:
        return result
    context = host_context(root, root.path)
    given = {"final_output": clone(result.output), "node_report": report_of(run.journal.events)}
    try:
        errors = _objections(await run.env.call_user_code(validator, **given, context=context))
    except Exception as error:  # the host's code
        errors = [format_exception(error)]
    errors = [run.redact(error) for error in errors]
    metadata = {**result.metadata, "output_validation": {"ok": not errors, "errors": errors}}
    if errors and mode == "error":
        result = root.fail(
            ErrorCode.INVALID_OUTPUT, f"the output was rejected: {'; '.join(errors)}"
        )
    return replace(result, metadata=metadata)


def _objections(verdict: object) -> list[str]:
    match verdict:
        case None | True | "" | {"ok": True}:
            return []
        case {"errors": list(errors)} if errors:
            return list(map(str, errors))
        case list() | tuple():
            return list(map(str, verdict))
        case False | {"ok": False}:
            return ["the output_validator said no"]
    return [str(verdict)]
