"""A file is replaced whole or not at all, and keeps everything but its text."""

import errno
import os

import pytest

from lameduck.files import write_file
from lameduck.model.errors import LameduckError
from tests.support.cli import in_process
from tests.support.manifests import deployment, write
from tests.support.needs import need


@pytest.fixture
def file(tmp_path):
    return write(tmp_path, {"a.txt": "old"}) / "a.txt"


def failing_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def tagged(file):
    try:
        os.setxattr(file, "user.team", b"shop")
    except (OSError, AttributeError):
        need(False, "a file system with extended attributes")
    return file


def test_the_mode_the_group_and_a_symbolic_link_are_kept(file):
    group = 4242 if os.geteuid() == 0 else max([os.getegid(), *os.getgroups()])
    os.chown(file, -1, group)
    file.chmod(0o751)
    link = file.with_name("link")
    link.symlink_to(file.name)
    write_file(link, b"new")
    status = file.stat()
    assert (file.read_text(), status.st_gid, status.st_mode & 0o777) == ("new", group, 0o751)
    assert link.is_symlink()


def test_extended_attributes_are_kept(file):
    write_file(tagged(file), b"new")
    assert (file.read_text(), os.getxattr(file, "user.team")) == ("new", b"shop")


def test_an_attribute_that_cannot_be_kept_stops_the_write(file, monkeypatch):
    tagged(file)
    monkeypatch.setattr(os, "setxattr", failing_with(errno.EPERM))
    with pytest.raises(LameduckError, match=r"user\.team could not be kept"):
        write_file(file, b"new")
    assert (file.read_text(), list(file.parent.iterdir())) == ("old", [file])


def test_a_file_with_another_hard_link_is_refused(file):
    file.with_name("b.txt").hardlink_to(file)
    with pytest.raises(LameduckError, match="hard links"):
        write_file(file, b"new")
    assert (file.read_text(), file.stat().st_nlink) == ("old", 2)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_file(pipe, b"new")
    assert (os.read(reader, 9), pipe.is_fifo()) == (b"new", True)
    os.close(reader)


def test_a_full_disk_leaves_the_old_baseline_and_no_half_written_config(tmp_path, monkeypatch):
    write(tmp_path, {"web.yaml": deployment(hook=40), "Procfile": "web: gunicorn app:app\n"})
    arguments = ("check", "web.yaml", "--write-baseline=known.json")
    assert in_process(*arguments, cwd=tmp_path).status == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", failing_with(errno.ENOSPC))
    for run in (in_process(*arguments, cwd=tmp_path), in_process("init", cwd=tmp_path)):
        assert run.status == 2
        assert "was not written: No space left" in run.said
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_new_file_never_replaces_one_that_appears_while_it_is_written(
    tmp_path, monkeypatch, has_hard_links
):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", failing_with(errno.EPERM))
    write_file(tmp_path / "first", b"ours", may_replace=False)
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "second").write_bytes(b"theirs"))
    with pytest.raises(LameduckError, match="exists already"):
        write_file(tmp_path / "second", b"ours", may_replace=False)
    left = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    assert left == {"first": b"ours", "second": b"theirs"}
