import sys

import pytest


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """Makes it the current one, and forgets the modules that are imported from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("FEDSIM_TALLY_TOKEN", raising=False)
    for name in ("mine", "trained"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield tmp_path
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)
