"""This is the child's side of `ModelProcess`."""

import faulthandler
import gc
import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from engine.core.errors import Cancelled, explain
from engine.core.log import log, log_file, start_logging
from engine.core.progress import Progress
from engine.models.memory import tune_for_models
from engine.models.process import CANCEL, Finished, send


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches the whole group; the parent decides
    # The pipes get descriptors of their own, so that a library that prints or prompts cannot corrupt a message.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    start_logging()
    tune_for_models()
    with suppress(OSError):
        faulthandler.enable(log_file().open("a"))  # a crash in native code leaves its stack there
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, replies, jobs), daemon=True).start()
    while True:
        job, request, progress = jobs.get()
        send(replies, _run(job, request, progress))
        # Models hold reference cycles, and their memory must be back before the next job measures it. Collecting is
        # slow, so it is spared after Live's jobs, which are a click apart and collect when they unload a model.
        if not getattr(request, "keeps_its_models", False):
            gc.collect()


def _run(job: Any, request: object, progress: Progress) -> Finished:
    try:
        return Finished(job(request, progress))
    except Cancelled:
        return Finished(error=Cancelled())
    except Exception as error:
        log.exception("The job failed in the model process")
        return Finished(error=explain(error))


def _listen(requests: IO[bytes], replies: IO[bytes], jobs: queue.SimpleQueue[Any]) -> None:
    progress = Progress()
    try:
        while True:
            message = pickle.load(requests)
            if message == CANCEL:
                progress.cancel()
            else:
                progress = Progress(lambda event: send(replies, event))
                jobs.put((*message, progress))
    finally:
        os._exit(0)  # the pipe closed, so the parent is gone, however it ended


if __name__ == "__main__":
    serve()
