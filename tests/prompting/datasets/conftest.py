import pytest

from wvprompt.prompting.datasets import open_dataset


@pytest.fixture
def open_bytes(tmp_path):
    """Opens an archive under a name that says nothing of its kind."""

    def open_(data, **options):
        path = tmp_path / "upload"
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        return open_dataset(path, **options)

    return open_
