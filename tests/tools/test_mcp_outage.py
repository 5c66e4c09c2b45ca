import sys

from capability_runtime import McpServerSpec, function
from tests.helpers import World, until

SERVER = """
import pathlib, sys
from mcp.server import MCPServer

folder = pathlib.Path(sys.argv[1])
assert (folder / "up").exists()
server = MCPServer("s")

@server.tool()
def send(to: str) -> str:
    with open(folder / "sent", "a") as sent:
        sent.write(to + "\\n")
    return to

server.run()
"""
STEPS = """
- id: both
  parallel:
    busy: [{id: busy, call: hold}]
    work:
      - {id: early, call: s.send, input: {to: early}, on_error: continue}
      - {id: mend, call: mend}
      - {id: late, call: s.send, input: {to: late}}
      - {id: q, ask: Well}
      - {id: fate, value: "${{ results.early.status }}"}
"""


async def test_a_call_that_met_an_outage_is_not_made_when_its_branch_is_walked_again(tmp_path):
    server = McpServerSpec(id="s", command=[sys.executable, "-c", SERVER, str(tmp_path)])
    mend = function(lambda: (tmp_path / "up").touch(), id="mend")
    async with (world := World()).runtime(server, mend, STEPS) as runtime:
        run = await runtime.start("main")
        await runtime.answer(run.run_id, (await until(run, "wait.opened")).id, "yes")
        await until(run, "step.finished", "main/both/work/fate")
        world.gate.set()
        result = await run.result()
    assert ((tmp_path / "sent").read_text(), result.output["work"]) == ("late\n", "failed")
