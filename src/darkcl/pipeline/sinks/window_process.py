"""The child process of `WindowSink`.

It prints `READY_MESSAGE`, or the reason why it cannot open a window. Then it shows each pickled
(slot index, title, PPM image) that it reads from stdin.
"""

import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress

READY_MESSAGE = b"ready\n"

_POLL_MILLISECONDS = 10


def _run_windows() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    try:
        import tkinter  # deferred, as only the child needs it, and it may be missing
    except ImportError:
        print("this Python has no tkinter (on Debian and Ubuntu, install python3-tk)")
        return
    try:
        root = tkinter.Tk(className="darkcl")
    except tkinter.TclError:
        print("there is no display")
        return
    root.withdraw()
    sys.stdout.buffer.write(READY_MESSAGE)
    sys.stdout.flush()
    messages: queue.Queue[tuple[int, str, bytes] | None] = queue.Queue(1)
    slots: dict[int, tuple[tkinter.Toplevel, tkinter.PhotoImage]] = {}

    def receive_messages() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(sys.stdin.buffer))
        messages.put(None)

    def show_image(slot_index: int, title: str, ppm_data: bytes) -> None:
        if slot_index not in slots:
            window, image = slots[slot_index] = tkinter.Toplevel(root), tkinter.PhotoImage()
            tkinter.Label(window, image=image, borderwidth=0).pack()
            window.protocol("WM_DELETE_WINDOW", root.quit)
            for key in "<Escape>", "q":
                window.bind(key, lambda event: root.quit())
        window, image = slots[slot_index]
        window.title(title if title.isprintable() else ascii(title)[1:-1])
        image.configure(data=ppm_data, format="PPM")

    def poll_messages() -> None:
        root.after(_POLL_MILLISECONDS, poll_messages)
        with suppress(queue.Empty):
            if message := messages.get_nowait():
                show_image(*message)
            else:
                root.quit()

    threading.Thread(target=receive_messages, daemon=True).start()
    poll_messages()
    root.mainloop()


if __name__ == "__main__":
    _run_windows()
