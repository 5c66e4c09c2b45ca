"""What runs in the capped process. Each function gives the refusal that it met."""

import os
import time
from pathlib import Path

from capability_runtime import (
    AgentSpec,
    ModelSpec,
    Runtime,
    RuntimeConfig,
    RuntimeFrameworkError,
    ValueStep,
    WorkflowSpec,
)

MEMORY, CPU_S = 600 * 1024 * 1024, 15


def under_caps(folder, function, *arguments, **options):
    import resource

    for kind, most in (
        (resource.RLIMIT_DATA, MEMORY),
        (resource.RLIMIT_CPU, time.process_time() + CPU_S),
    ):
        resource.setrlimit(kind, (int(most), resource.getrlimit(kind)[1]))
    os.chdir(folder)
    try:
        return function(*arguments, **options)
    except RuntimeFrameworkError as error:
        return str(error)


def giving(value):
    runtime = Runtime(RuntimeConfig(preflight_mode="off"))
    runtime.register(WorkflowSpec(id="w", steps=[ValueStep(id="v", value=value)]))
    return runtime


def load(name):
    Runtime().load(name)


def run(name):
    runtime = Runtime()
    runtime.load(name)
    return runtime.run_sync("w").error


def read_input(name):
    giving(1).read_input("w", Path(name), [])


def evaluate(*sources):
    return [giving("${{ " + source + " }}").run_sync("w").error for source in sources]


def fill(*values):
    return [giving(value).run_sync("w", {"text": "a" * 1_000_000}).error for value in values]


def ask(backend=None, **entry):
    runtime = Runtime(RuntimeConfig(backend=backend))
    runtime.register(ModelSpec(id="m", model="m-1", **entry), AgentSpec(id="a", model="m"))
    result = runtime.run_sync("a", "Go on.")
    return f"{result.error_code}: {result.error}"


def ask_through_client(url, **entry):
    import openai

    return ask(openai.AsyncOpenAI(base_url=url, api_key="none"), **entry)


class Babbler:
    """A host's backend that never stops, and never awaits."""

    def __init__(self, channel, delta):
        self.channel, self.delta = channel, delta

    async def complete(self, request, listener):
        while True:
            getattr(listener, self.channel)(self.delta)
