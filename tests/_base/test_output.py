import gzip
import os
import stat

import pytest

import varinf as vi
from varinf._base.output import replacing


def write(path, text="new"):
    with replacing(path) as scratch:
        scratch.write_text(text)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_file_keeps_its_permissions_through_a_link(tmp_path, mode):
    path = tmp_path / "file"
    path.write_text("old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    (tmp_path / "link").symlink_to(path)
    write(tmp_path / "link")
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write(tmp_path / "new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_hard_links_stay_one_file(tmp_path):
    (tmp_path / "one").write_text("old and longer")
    os.link(tmp_path / "one", tmp_path / "two")
    write(tmp_path / "one")
    assert (tmp_path / "two").read_text() == "new"


def test_a_pipe_is_written_through(tmp_path):
    pipe = tmp_path / "model.uai.gz"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        vi.write(vi.examples.asia(), pipe)
        assert gzip.decompress(reader.read()).startswith(b"MARKOV\n8\n")
    assert pipe.is_fifo()


def test_a_device_is_written_through():
    master, terminal = os.openpty()
    write(os.ttyname(terminal))
    assert os.read(master, 10) == b"new"
    os.close(master)
    os.close(terminal)


def test_an_open_descriptor_keeps_what_it_holds(tmp_path):
    with (tmp_path / "log").open("w", buffering=1) as log:
        log.write("before\n")
        write(f"/dev/fd/{log.fileno()}", "new\n")
        log.write("after\n")
    assert (tmp_path / "log").read_text() == "before\nnew\nafter\n"


@pytest.mark.parametrize("name", ["n" * 255, "é" * 127, "-a b\n.c"])
def test_any_legal_name(tmp_path, name):
    write(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", ["n" * 256, "absent/file", "loop"])
def test_a_name_that_cannot_be_written_is_refused(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(vi.InputError, match="cannot be written"):
        write(tmp_path / name)


def test_an_error_while_writing_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["file"]
    assert (tmp_path / "file").read_text() == "old"
