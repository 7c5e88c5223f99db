"""Run each model in a process of its own, so that no crash, hang or leak ends the sweep."""

import gc
import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

from benchmarks.zoo.judging import Result

_CONTEXT = multiprocessing.get_context("forkserver")
# Importing starts no threads, so it is safe before a fork, and saves ten seconds a model.
_CONTEXT.set_forkserver_preload(["torch", "torchvision", "timm", "keras", "scipy.signal"])


def isolated(attempt: Callable[[str], Result], name: str, timeout: float) -> Result:
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_report, args=(attempt, name, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(timeout):
            return receiver.recv()
        return Result("crashed", f"No result after {timeout:g} s.")
    except EOFError:
        process.join()
        return Result("crashed", f"Ended with status {process.exitcode}; -9 is lack of memory.")
    finally:
        process.kill()
        process.join()
        receiver.close()


def _report(attempt: Callable[[str], Result], name: str, sender: Connection) -> None:
    gc.freeze()  # each full collection would walk both frameworks
    try:
        result = attempt(name)
    except Exception as error:
        result = Result("crashed", f"{error!r:.300}\n{traceback.format_exc(-6)}")
    sender.send(result)
