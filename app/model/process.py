"""The engine in a process of its own.

Emitting code holds the GIL, a compile cannot be interrupted, and a driver may abort. In a child none of that
reaches the window: cancelling is killing, and a network's memory goes back to the system with its process.

Messages are pickled straight onto the pipes. `multiprocessing.Connection` copies an array several times on the way,
and takes four times as long: 6 ms for a 720p frame, and 60 ms at 4K.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import IO, Concatenate, ParamSpec, TypeVar, cast

from app.model.worker import EngineWorker
from engine.errors import EngineError
from engine.options import Progress, quiet

P = ParamSpec("P")
T = TypeVar("T")

_GRACE_S = 0.4
"""Between the request to end, on which a download removes its unfinished file, and the kill."""


class WorkerEnded(EngineError):
    """The child was killed or has crashed."""


class WorkerProcess:
    """Calls the methods of an `EngineWorker` in another process. Calls from several threads run one at a time."""

    def __init__(self) -> None:
        self.progress: Progress = quiet
        self._turn, self._ending = threading.Lock(), threading.Lock()
        self._deadline: threading.Timer | None = None
        # -P and the launcher keep a user's own modules out.
        # In a process group of its own, it gets no Ctrl+C from the terminal, and `kill` reaches its children.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", "import nodelens_launcher, app.model.process; app.model.process.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=2**20,
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._requests, self._replies = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)

    def call(self, method: Callable[Concatenate[EngineWorker, P], T], *args: P.args, **keywords: P.kwargs) -> T:
        with self._turn:
            try:
                _send(self._requests, (method, args, keywords))
                while (reply := pickle.load(self._replies))[0] == "progress":
                    self.progress(*reply[1])
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                self.kill()
                raise WorkerEnded(f"the engine's process ended unexpectedly (status {self._process.wait()})") from None
        if reply[0] == "error":
            raise reply[1]
        return cast(T, reply[1])

    def kill(self) -> None:
        """Returns at once. A call in progress raises `WorkerEnded`."""
        with self._ending:
            if self._deadline is None:
                self._deadline = threading.Timer(_GRACE_S, self._signal, [True])
                self._deadline.daemon = True
                self._deadline.start()
                self._signal(force=False)

    def _signal(self, force: bool) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            elif self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL if force else signal.SIGTERM)

    def close(self) -> None:
        self.kill()
        with self._turn:
            self._process.wait()
            if self._deadline is not None:
                self._deadline.cancel()
                self._deadline.join()
            for pipe in (self._requests, self._replies):
                with suppress(OSError):
                    pipe.close()


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, protocol=5)  # This protocol writes an array from where it lies.
    pipe.flush()


def serve() -> None:
    """The child's main loop. It ends when the window does."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever a driver prints must not land among the replies.
    turn, latest = threading.Lock(), ("", 0, 0.0)

    def reply(kind: str, content: object) -> None:
        try:
            with turn:
                _send(replies, (kind, content))
        except OSError:
            os._exit(0)

    def progress(task: str, done: int, total: int) -> None:
        nonlocal latest
        if task != latest[0] or done > latest[1] + total / 20 or perf_counter() > latest[2] + 0.1:
            latest = task, done, perf_counter()
            reply("progress", (task, done, total))

    worker = EngineWorker(progress)
    with suppress(EOFError, pickle.UnpicklingError, KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        while True:
            method, args, keywords = pickle.load(requests)
            try:
                reply("result", method(worker, *args, **keywords))
            except EngineError as error:
                reply("error", error)
            except Exception as error:
                traceback.print_exc()
                reply("error", EngineError(f"the engine failed: {type(error).__name__}: {error}"))
    os._exit(0)
