from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Real videos, lists and reference values, kept beside the checkout because they are other people's."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("no ../shared folder")
    return folder
