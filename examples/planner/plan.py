"""Runs a graph of tasks that is not known until a model has written it."""

import asyncio
from graphlib import CycleError, TopologicalSorter

from pydantic import BaseModel

from capability_runtime import ExecutionContext


class Task(BaseModel):
    id: str
    task: str
    needs: list[str]


async def run_plan(tasks: list[Task], context: ExecutionContext) -> dict[str, str]:
    """Run each task as soon as those that it needs are done, and give the results by id."""
    check(tasks)
    started: dict[str, asyncio.Task[str]] = {}

    async def run(task: Task) -> str:
        earlier = {id: await started[id] for id in task.needs}
        # The key is the call's place in the journal, whatever order the tasks run in.
        return await context.call("worker", {"task": task.task, "earlier": earlier}, key=task.id)

    async with asyncio.TaskGroup() as group:
        for task in tasks:
            started[task.id] = group.create_task(run(task))
    return {id: done.result() for id, done in started.items()}


def check(tasks: list[Task]) -> None:
    """A model wrote the plan, so no task runs until all of it is known to be sound."""
    ids = [task.id for task in tasks]
    for task in tasks:
        if ids.count(task.id) > 1:
            raise ValueError(f"the plan has more than one task '{task.id}'")
        if unknown := [id for id in task.needs if id not in ids]:
            raise ValueError(f"task '{task.id}' needs '{unknown[0]}', which is not in the plan")
    try:
        TopologicalSorter({task.id: task.needs for task in tasks}).prepare()
    except CycleError as error:
        raise ValueError(f"the plan has a cycle: {' -> '.join(error.args[1])}") from None
