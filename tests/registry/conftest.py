import textwrap

import pytest

from capability_runtime import ManifestError, Runtime

TOOLS = """
def lookup(id: int, deep: bool = False) -> dict[str, str]:
    return {"id": str(id)}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="m.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text).removeprefix("\n"), encoding="utf-8")
        return name

    write(TOOLS, "tools.py")
    return write


@pytest.fixture
def problems(write):
    def problems(text, name="m.yaml"):
        runtime = Runtime()
        try:
            runtime.load(write(text, name))
        except ManifestError as error:
            return list(map(str, error.problems))
        return list(map(str, runtime.validate()))

    return problems
