"""The event loop, which Ctrl+C ends as closing the window does."""

import signal
import socket

from PySide6.QtCore import QSocketNotifier, QTimer
from PySide6.QtWidgets import QApplication

from app.ui.report import Recorder
from app.ui.window import Window


def run(window: Window, recorder: Recorder | None = None) -> int:
    """Show the window until it closes. Returns the exit status."""
    status = 0

    def interrupt(number: int, frame: object) -> None:
        nonlocal status
        status = 128 + number
        QTimer.singleShot(0, window.close)

    # Python handles a signal only while it runs. This wakes it, with no timer to burn the CPU on a still picture.
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        notifier = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read, window)
        notifier.activated.connect(lambda: reader.recv(64))
        old_socket = signal.set_wakeup_fd(writer.fileno())
        handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        window.closing.connect(lambda: QApplication.exit(0))
        window.grab()  # Qt loads its fonts and its enums at the first paint: let that be before anybody waits for one.
        window.show()
        QApplication.exec()
        notifier.setEnabled(False)
        signal.set_wakeup_fd(old_socket)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status or (recorder.status if recorder else 0)
