import base64
import glob
import io
import json
import os
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.helpers import World
from tests.model_server import call

RED = (255, 0, 0)

_INSTALLED = Path(__file__).parents[3] / ".venv/harbor"
HARBOR = None
"""A Python that can import harbor, and what to add to its environment."""
if python := os.environ.get("HARBOR_PYTHON"):
    HARBOR = python, {}
elif _INSTALLED.is_dir():
    HARBOR = sys.executable, {"PYTHONPATH": str(_INSTALLED)}


class Desk(World):
    """Runtimes that share a journal and a trajectory folder, as one host's processes would."""

    def __init__(self, home):
        super().__init__()
        self.home, self.root = home, home / "trajectories"

    def runtime(self, *specs, **config):
        usual = {"state_dir": self.home / "state", "trajectory_dir": self.root}
        return super().runtime(*specs, **usual | config)

    @property
    def folders(self):
        """By the path of the agent call."""
        found = {metadata(file)["path"]: file for file in sorted(self.root.iterdir())}
        assert len(found) == len(list(self.root.iterdir()))
        return found

    @property
    def only(self):
        (folder,) = self.root.iterdir()
        return folder

    @property
    def statuses(self):
        try:
            shown = [metadata(file.parent) for file in self.find("metadata.json")]
        except FileNotFoundError:  # a folder has just been renamed for its model
            return self.statuses
        return {line["path"]: line["status"] for line in shown}

    def find(self, pattern):
        """In any trajectory, even while they are being written."""
        return [self.root / file for file in glob.glob(f"*/{pattern}", root_dir=self.root)]

    async def check_export(self, runtime, run_id):
        """An export gives what was written live, byte for byte."""
        exported = Path(tempfile.mkdtemp(dir=self.home))
        await runtime.export(run_id, exported, format="trajectory")
        assert contents(exported) == contents(self.root)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def names(folder):
    return sorted(name for name in contents(folder) if name != "metadata.json")


def kinds(folder):
    return [name.split("_", 2)[2].partition(".")[0] for name in names(folder)]


def metadata(folder):
    return json.loads((folder / "metadata.json").read_text())


def artifacts(folder, kind):
    return [json.loads(file.read_text()) for file in sorted(folder.glob(f"*/*_{kind}.json"))]


def script(*replies):
    """A model that goes by how far the conversation has got, so it serves any process."""

    async def model(request):
        reply = replies[sum(message["role"] == "assistant" for message in request.messages)]
        return reply(request) if callable(reply) else reply

    return model


def delegating(**scripts):
    """A script for each agent, by its instructions."""
    return lambda request: scripts[request.messages[0]["content"]](request)


def picture(colour="white", format="PNG", size=(200, 120)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), format)
    return file.getvalue()


def image_part(data, kind="png"):
    url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def pixels(path):
    with Image.open(path) as image:
        assert image.format == "PNG"
        return image.convert("RGB")


def acting(*actions):
    return call("computer", actions=list(actions))


def click(x, y):
    return {"type": "click", "x": x, "y": y}


class Screen:
    """Shows the given pictures, one for each screenshot."""

    def __init__(self, *pictures):
        self.pictures = list(pictures)

    async def screenshot(self):
        return self.pictures.pop(0)

    async def click(self, *arguments):
        pass
