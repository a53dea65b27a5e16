import pytest

from qhybrid.files.atomic import write_atomically


def test_interrupted_write_keeps_old_content(tmp_path):
    path = tmp_path / "model.qh"

    def write_and_interrupt():
        with write_atomically(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]
