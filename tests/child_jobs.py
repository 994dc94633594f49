"""Jobs for the model process, which must be able to import them."""

import os
import signal
import time

from engine.core.progress import Notice


def chatter(text, progress):
    os.write(1, b"a library that prints must not spoil the pipe\n")
    progress.report(Notice(text))
    return os.getpid()


def work_for_ever(listens, progress):
    progress.report(Notice("working"))
    while True:
        time.sleep(0.01)
        if listens:
            progress.check()


def crash(status, progress):
    os._exit(status)


def crash_natively(_, progress):
    os.kill(os.getpid(), signal.SIGSEGV)
