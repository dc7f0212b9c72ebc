"""Ctrl-C, forks, the end of the main thread and of the process, and memory."""

import numpy as np
import pytest

import fastio
from tests.faults.effort import effort


def test_ctrl_c_at_any_moment_ends_a_pass_and_spares_the_next(program):
    printed = program(
        """
        import faulthandler, fastio, random, signal, sys
        faulthandler.dump_traceback_later(100, exit=True)
        sys.unraisablehook = lambda unraisable: None  # An interrupt may land in a finalizer.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        loader, stopped = fastio.Loader(list(range(300)), 1, threads=2), 0
        for _ in range(int(sys.argv[1])):
            try:
                latest = random.choice([3e-4, 2e-3])  # The threads start within the first.
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, latest))
                list(loader)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                stopped += 1
        print(len(list(loader)), stopped > 100)
    """,
        effort(1000, 30_000),
    )
    assert printed == "300 True\n"


def test_a_fork_waits_for_an_import_in_a_loaders_thread(make, program):
    make({"slow.py": "import time, __main__\n__main__.began.set()\ntime.sleep(0.3)\nVALUE = 7"})
    printed = program("""
        import fastio, os, signal, threading, warnings
        from fastio._base.extras import require
        warnings.simplefilter("ignore", DeprecationWarning)
        began = threading.Event()
        ds = fastio.concat([[0]]).map(lambda _: require("slow", "a test").VALUE)
        threading.Thread(target=list, args=[fastio.Loader(ds)]).start()
        began.wait()
        if not os.fork():
            signal.alarm(10)
            os._exit(ds[0])
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert printed == "7\n"


@pytest.mark.parametrize(
    "start", ["threading.Thread(target=train).start()", "atexit.register(train)"]
)
def test_training_goes_on_after_the_main_thread(program, start):
    printed = program(f"""
        import atexit, threading
        def train():
            if threading.current_thread() is not threading.main_thread():
                threading.main_thread().join()
            print(len(list(fastio.Loader(list(range(99)), 1))), len(list(begun)))
        {start}
        import fastio
        begun = iter(fastio.Loader(list(range(50)), 1))
        next(begun)
    """)
    assert printed == "99 49\n"


@pytest.mark.parametrize("early", [True, False], ids=["before the import", "after it"])
@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize(
    "saver",
    [
        "fastio.Saver('a')",
        "fastio.Saver('a', part=(0, 1))",
        "compat.DataSaver('a', format='datasaver')",
    ],
)
def test_records_that_an_exit_hook_saves_are_kept(program, recwarn, early, closes, saver):
    program(f"""
        import atexit, numpy as np
        def finish():
            saver.save([np.array(1)])
            {closes} and saver.close()
        {early} and atexit.register(finish)
        import fastio
        from fastio import compat
        {early} or atexit.register(finish)
        saver = {saver}
        saver.save([np.array(0)])
    """)
    assert list(fastio.open("a", partial=not closes)) == [[0], [1]]


def test_a_saver_that_a_pools_worker_never_closes_keeps_its_records(program, recwarn):
    program("""
        import fastio, multiprocessing
        def work():
            global saver
            saver = fastio.Saver("a")
            saver.save(5)
        multiprocessing.get_context("fork").Process(target=work).start()
    """)
    assert list(fastio.open("a")) == [5]


PEAK_KB = """
import fastio, sys
%s
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def test_iteration_holds_few_large_records_however_many_small_ones_came_first(save, program):
    path = save([np.zeros(9, "u1"), np.ones(4 << 20, "u1")])
    code = "for _ in fastio.open(sys.argv[1]).subset([0] * 999 + [1] * 300): pass"
    assert int(program(PEAK_KB % code, path)) < 150_000


def test_the_metadata_of_many_shards_is_decoded_once(tmp_path, program):
    with fastio.Saver(
        tmp_path / "d", metadata={"vocab": list(map(str, range(10**5)))}, shard_size=1
    ) as saver:
        for number in range(40):
            saver.save(number)
    code = "assert len(fastio.open(sys.argv[1]).metadata['vocab']) == 10**5"
    assert int(program(PEAK_KB % code, tmp_path / "d")) < 150_000
