from types import SimpleNamespace

import pytest

from capability_runtime.cli import main


@pytest.fixture
def caprt(capfd, tmp_path, monkeypatch):
    """The command, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CAPRT_STORE", raising=False)

    def run(*arguments, status=0):
        capfd.readouterr()
        ended = main(list(map(str, arguments)))
        out, err = capfd.readouterr()
        assert ended == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run
