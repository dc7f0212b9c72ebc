"""What every command has in common."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios

import pytest

import fastio
from fastio._core import instruction_set
from fastio.cli import command

FASTIO = [sys.executable, "-m", "fastio"]
ON_DATA = [name for name in command.commands if name != "cache"]
ESCAPES = "\x1b[2J\x07\x9b\u202e\r"


def arguments_of(name, path, tmp_path):
    extra = {"convert": [tmp_path / "a"], "repair": [tmp_path / "b"], "bench": ["--seconds", 0]}
    extra["index"] = [tmp_path / "c"]
    return [name, path, *extra.get(name, [])]


def test_the_version_names_the_instruction_set(run):
    first = run("--version").out.splitlines()[0]
    assert first == f"fastio {fastio.__version__} ({instruction_set()})"


@pytest.mark.parametrize("name", ["", *command.commands])
def test_help_has_examples(run, name):
    assert f"  fastio {name}" in run(*name.split(), "--help").out.partition("Examples:")[2]


@pytest.mark.parametrize(
    "arguments",
    [
        "frobnicate",
        "info",
        "info DATA --frobnicate",
        "info DATA --format avocado",
        "info DATA --codec raw",
        "head DATA -n -1",
        "verify DATA --fields absent",
        "convert DATA",
        "convert DATA new/",
        "repair DATA new/",
        "convert DATA new --jobs 0",
        "convert DATA new --shard-size big",
        "convert DATA new --array x=object",
        "convert DATA new --resume --overwrite",
        "bench DATA --threads 1,x",
    ],
)
def test_bad_usage_gets_one_line_and_status_2(refused, save, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save([{"x": 1}], "DATA")
    assert refused(*arguments.split(), status=2).startswith("fastio: ")
    assert os.listdir() == ["DATA"]


def test_no_command_is_bad_usage(run):
    assert "Commands:" in run(status=2).err


@pytest.mark.parametrize("name", ON_DATA)
@pytest.mark.parametrize("content", [None, b"", b"\0\1\2 no dataset" * 9, b"\x89FIO\r\n\x1a\n"])
def test_bad_input_gets_one_line_that_names_the_file(refused, tmp_path, name, content):
    path = tmp_path / "bad.fio"
    if content is not None:
        path.write_bytes(content)
    assert str(path) in refused(*arguments_of(name, path, tmp_path), status=1)


@pytest.mark.parametrize("name", ON_DATA)
def test_control_characters_never_reach_the_terminal(run, save, tmp_path, name):
    odd = f"{ESCAPES}\n\udcff"
    path = save([{odd: odd, "x": [odd]}], f"{odd}.fio", keys=[odd], metadata={odd: odd})
    sound = run(*arguments_of(name, path, tmp_path))
    absent = run(*arguments_of(name, f"{path}-absent", tmp_path), status=1)
    assert not set(sound.out + sound.err + absent.err) & {*ESCAPES[:1], *ESCAPES[4:], "\udcff"}
    assert r"\x1b[2J\x07\x9b\u202e\r\n\udcff.fio-absent" in absent.err


def test_a_terminal_without_unicode_gets_escapes(save):
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert b"'\\xe9'" in subprocess.check_output([*FASTIO, "head", save(["é"])], env=environment)


def test_a_closed_pipe_is_quiet(save):
    arguments = [*FASTIO, "head", save(range(50_000)), "-n", "50000"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"record 0\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 141)


def test_a_terminal_gets_a_progress_bar_on_standard_error(save, tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    out = subprocess.check_output(
        [*FASTIO, "convert", save(range(100)), tmp_path / "dest"],
        stderr=terminal,
        env={**os.environ, "TQDM_MININTERVAL": "0"},
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert b"Saving: 100%" in shown
    assert b"<00:00" in shown
    assert b" records/s" in shown
    assert out.decode() == f"{tmp_path / 'dest'}: 100 records\n"
