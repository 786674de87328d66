import subprocess
import sys

PROGRAM = """
import os, signal, threading, time
from pydantic import BaseModel
from pydantic_core import core_schema
from layby.workers.process import child_processes

building = threading.Event()

class Slow:
    @classmethod
    def __get_pydantic_core_schema__(cls, *_):
        building.set()
        time.sleep(0.3)
        return core_schema.any_schema()

class InTheParent(BaseModel, defer_build=True):
    field: Slow

class InTheChild(BaseModel, defer_build=True):
    field: int

child_processes.prepare()
threading.Thread(target=InTheParent.model_rebuild).start()
building.wait()
if not os.fork():
    signal.alarm(30)
    os._exit(InTheChild(field=7).field)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_process_that_is_forked_while_another_thread_builds_a_model_can_build_its_own():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "7\n"
