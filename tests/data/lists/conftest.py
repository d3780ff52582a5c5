import pytest

from tests.data.lists.layouts import touch


@pytest.fixture
def root(tmp_path):
    """A folder with the empty videos a.mp4 to f.mp4."""
    touch(tmp_path, *(f"{name}.mp4" for name in "abcdef"))
    return tmp_path
