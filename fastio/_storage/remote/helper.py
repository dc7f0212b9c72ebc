"""Starting this process's helper, and calling it."""

from __future__ import annotations

import errno
import os
import pickle
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fastio._base import exits
from fastio._base.extras import imported
from fastio._base.failures import warn
from fastio._base.locks import ProcessLock
from fastio._base.machine import count_cores
from fastio._storage.cache import folder
from fastio._storage.remote import messages
from fastio._storage.remote.messages import HEARTBEAT_SECONDS, RETRY_SECONDS, SIZE, Address, Stat
from fastio._storage.remote.settings import is_setting, settings_under

_STARTS = 3  # for one call
_LEAST_SILENCE_SECONDS = 5
_LONG_NBYTES = 2**20

# The helper imports a few modules of fastio. The packages whose own code would bring in NumPy and
# the core get stand-ins, which spares it most of its start and of its memory.
_PROGRAM = """
import sys, types
sys.path[:] = sys.argv[2:]
for name in ("fastio", "fastio._storage.cache"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sys.argv[1] + name.removeprefix("fastio").replace(".", "/")]
from fastio._storage.remote.serving.main import serve
serve()
"""
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

# A few threads fill a network, and each reply's memory serves the next without page faults.
_TUNING = {
    "TOKIO_WORKER_THREADS": str(min(count_cores(), 4)),
    "MALLOC_MMAP_THRESHOLD_": str(2**23),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    "MALLOC_ARENA_MAX": "1",
}


class _HelperLostError(Exception):
    pass


class _Process:
    """It ends when its standard input closes, and so however this process ends."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.is_running = False
        self.control, theirs = socket.socketpair()
        _processes.add(self)
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, _PACKAGE, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # Ctrl-C is this process's to handle.
            )
        self.is_running = True

    def stop(self) -> None:
        self.control.close()
        if self.is_running:
            self.is_running = False
            self.popen.kill()  # It holds nothing that a kill would spoil.
            self.popen.wait()

    __del__ = stop

    def disown(self) -> None:
        """In a forked child."""
        self.control.close()
        if self.is_running:
            self.is_running, self.popen.returncode = False, 0

    def answers(self, call: Any) -> Iterator[tuple[str, Any]]:
        ours, theirs = socket.socketpair()
        with ours:
            try:
                with theirs:
                    socket.send_fds(self.control, [b"."], [theirs.fileno()], socket.MSG_NOSIGNAL)
                ours.settimeout(self._silence_seconds())
                ours.sendall(b"".join(messages.framed(call)), socket.MSG_NOSIGNAL)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENOMEM):
                    raise
                raise _HelperLostError from None
            ours.settimeout(HEARTBEAT_SECONDS)
            while True:
                (nbytes,) = SIZE.unpack(self._received(ours, SIZE.size))
                yield pickle.loads(self._received(ours, nbytes))

    def _silence_seconds(self) -> float:
        return max(RETRY_SECONDS.get() / 2, _LEAST_SILENCE_SECONDS)

    def _received(self, connection: socket.socket, nbytes: int) -> bytearray:
        data, done, silence = bytearray(nbytes), 0, 0.0
        while done < nbytes:
            try:
                got = connection.recv_into(memoryview(data)[done:])
            except TimeoutError:
                # Counted, not read from the clock, so that a suspended job does not run out.
                silence += HEARTBEAT_SECONDS
                if self.popen.poll() is None and silence < self._silence_seconds():
                    continue
                got = 0
            except ConnectionError:
                got = 0
            if not got:
                raise _HelperLostError
            done, silence = done + got, 0
        return data


_processes: weakref.WeakSet[_Process] = weakref.WeakSet()


def _in_child() -> None:
    for process in list(_processes):
        process.disown()


os.register_at_fork(after_in_child=_in_child)


class Helper:
    """For one set of environment variables. Each process starts its own, at the first call."""

    def __init__(self, settings: dict[str, str]) -> None:
        self.settings = settings
        self._process: _Process | None = None
        self._starting = ProcessLock()

    def call(self, name: str, url: str, *arguments: Any, is_quiet: bool = False) -> Any:
        """What the helper's function `name` returns. `url` is for messages."""
        (result,) = self._values(name, url, lambda: arguments, is_quiet)
        return result

    def download(self, address: Address, stat: Stat) -> Iterator[bytes]:
        done = 0
        values = self._values("download", address.name, lambda: (address, stat, done), False)
        for data in filter(None, values):
            done += len(data)
            yield data

    def _values(
        self, name: str, url: str, arguments: Callable[[], Any], is_quiet: bool
    ) -> Iterator[Any]:
        """Any data, and then the result. A lost helper is replaced, and gets `arguments()` anew."""
        for _ in range(_STARTS):
            process, bar = self._running(), None
            try:
                for kind, value in process.answers((name, arguments())):
                    if kind == "error":
                        raise value
                    if kind == "warning":
                        if not is_quiet:
                            warn(value)
                    elif kind != "progress":
                        yield value
                        if kind == "result":
                            return
                    elif not is_quiet:
                        bar = _shown(bar, url, *value)
                    elif exits.has_begun:
                        raise _ending(url)
            except _HelperLostError:
                was_running = process.is_running
                process.stop()
                if exits.has_begun and not was_running:
                    raise _ending(url) from None
            finally:
                if bar is not None:
                    bar.close()
        cause = f"the process that fetches was killed or stopped answering, {_STARTS} times"
        raise OSError(errno.EIO, cause, url)

    def _running(self) -> _Process:
        with self._starting.get():
            process = self._process
            if process is None or not process.is_running:
                others = {name: v for name, v in os.environ.items() if not is_setting(name)}
                process = self._process = _Process({**_TUNING, **others, **self.settings})
                exits.call_at_exit(self)
            return process

    def _at_exit(self) -> None:
        if self._process is not None:
            self._process.stop()


def _ending(url: str) -> OSError:
    return OSError(errno.ECANCELED, "the program is ending", url)


def _shown(bar: Any, url: str, done: int, total: int) -> Any:
    if bar is None:
        if total < _LONG_NBYTES or sys.stderr is None or not sys.stderr.isatty():
            return None
        label = f"Fetching {os.path.basename(url)[-40:]}"
        bar = imported("tqdm").tqdm(
            desc=label, total=total, initial=done, unit="B", unit_scale=True, leave=False
        )
    bar.total = total
    bar.update(done - bar.n)
    return bar


_helpers: weakref.WeakValueDictionary[Any, Helper] = weakref.WeakValueDictionary()
_latest: list[Helper] = []  # kept, so that opening again need not start another


def current_helper(options: Mapping[str, Any]) -> Helper:
    """The one for the environment as it is now. It ends when nothing uses it or the latest."""
    settings = settings_under(options)
    settings["FASTIO_CACHE_DIR"] = folder()
    RETRY_SECONDS.get()  # which raises here if it is no number
    _latest[:] = [helper := _helpers.setdefault(frozenset(settings.items()), Helper(settings))]
    return helper
