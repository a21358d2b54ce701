"""Replacing a file: it is always whole, and no more readable than it was."""

import os
from pathlib import Path

import pytest

from sweep_jax.files import replacing


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def write(path, content):
    with replacing(path) as file:
        file.write(content)


def test_of_two_writers_at_once_the_last_to_finish_leaves_its_whole_file(tmp_path):
    path = tmp_path / ("m" * 255)
    with replacing(path) as slow:
        slow.write(b"first half, ")
        slow.flush()
        write(path, b"quick")
        assert path.read_bytes() == b"quick"
        slow.write(b"second half")
    assert path.read_bytes() == b"first half, second half"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_the_mode_stays_and_nobody_else_can_read_meanwhile(mode, tmp_path):
    write(path := tmp_path / "m", b"old")
    assert path.stat().st_mode & 0o777 == 0o644
    path.chmod(mode)
    with replacing(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == mode


def test_a_link_stays_and_its_file_is_replaced(tmp_path):
    write(real := tmp_path / "store" / "m", b"old")
    real.chmod(0o600)
    (link := tmp_path / "latest").symlink_to(Path("store", "m"))
    write(link, b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe, b"rows")
        assert (reader.read(), pipe.is_fifo()) == (b"rows", True)


def test_an_interruption_leaves_the_old_file_and_nothing_else(tmp_path):
    write(path := tmp_path / "m", b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
