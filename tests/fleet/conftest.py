import pytest
from repos import Repo


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """Makes a repository from the common files and these. Helm and the cache get a home of their own."""
    for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"]:
        monkeypatch.setenv(name, str(tmp_path / name))
    return lambda files, name="repo": Repo(tmp_path / name, files)
