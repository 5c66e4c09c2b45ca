"""pydantic-graph, with its spans off. It records nothing, and has no durable form."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any

from pydantic_graph import GraphBuilder, StepContext, reduce_list_append

from benchmarks.overhead import work
from benchmarks.overhead.work import Run


async def increment(context: StepContext[None, None, int]) -> int:
    return work.increment(context.inputs)


@asynccontextmanager
async def chain(steps: int, folder: None) -> AsyncIterator[Run]:
    builder = GraphBuilder(name="main", input_type=int, output_type=int, auto_instrument=False)
    nodes = [builder.step(increment, node_id=f"s{n}") for n in range(steps)]
    for source, target in pairwise([builder.start_node, *nodes, builder.end_node]):
        builder.add_edge(source, target)
    graph = builder.build()

    async def run() -> Any:
        return await graph.run(inputs=0)

    yield run


@asynccontextmanager
async def fan_out(items: int, folder: None) -> AsyncIterator[Run]:
    builder = GraphBuilder(
        name="main", input_type=list[int], output_type=list[int], auto_instrument=False
    )
    step, join = builder.step(increment), builder.join(reduce_list_append, initial_factory=list)
    builder.add_mapping_edge(builder.start_node, step)
    builder.add_edge(step, join)
    builder.add_edge(join, builder.end_node)
    graph = builder.build()

    async def run(numbers: list[int]) -> Any:
        return await graph.run(inputs=numbers)

    yield run
