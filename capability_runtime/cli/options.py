"""The options that more than one of the commands which start runs take."""

from typing import Annotated

import typer

from capability_runtime.cli.invocation import flag

Budget = Annotated[
    list[str] | None,
    typer.Option(
        "--budget",
        metavar="KEY=VALUE",
        help="The most that the run may use: tokens, cost, model_calls or seconds. Repeatable.",
    ),
]
Pairs = Annotated[
    list[str] | None,
    typer.Option("-i", metavar="KEY=VALUE", help="One field of the input. Repeatable."),
]
Mock = Annotated[bool, flag("--mock", help="Agents give samples, with no model. Functions run.")]
SessionName = Annotated[
    str | None,
    typer.Option("--session", metavar="ID", help="Go on with this session, or start it."),
]
Continue = Annotated[bool, flag("--continue", "-c", help="Go on with this folder's last session.")]
TrajectoryDir = Annotated[
    str | None,
    typer.Option("--trajectory-dir", metavar="DIR", help="Record each agent call there."),
]
