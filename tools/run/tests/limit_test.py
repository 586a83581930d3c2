"""--limit, on the simulated driver and on a GPU."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from harness import MIB, OUT_OF_MEMORY, RUN, RunTest

LIMIT = 1024 * MIB
BLOCKS = ["plain", "pitched", "async", "pool", "page", "array", "volume", "mipmaps", "graph"]
WAYS = [*BLOCKS, "heap", "stack-limit", "stack", "graph-stack"]
ROUTES = ["linked", "dlsym", "dlsym-per-thread", "runtime", "runtime-per-thread"]


def soon(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Limit(RunTest):
    def fill(self, actor, way, limit=LIMIT):
        """Returns the number of steps."""
        for steps in range(limit // (24 * MIB)):
            if not actor.can_take(way, 24):
                return steps
            self.assertLessEqual(actor.row(), limit)
        self.fail(f"{way} was never refused")

    def check_filling(self, way, route, *options):
        actor = self.start("--limit", "1GiB", "--report", "row.json", *options, route=route)
        kept = actor.take("plain", 1)
        actor.do("write", kept, 7)
        self.fill(actor, way)
        if way == "heap":
            actor.do("malloc")
        self.assertLessEqual(actor.row(), LIMIT)
        self.assertGreaterEqual(actor.row(), LIMIT - 128 * MIB)
        self.assertEqual(actor.do("read", kept)[0], 7)
        report = self.report()
        self.assertEqual((report["limit_bytes"], report["refused_calls"]), (LIMIT, 1))
        self.assertRegex(self.running.said(), r"\Avramkit-run: refused .* limit is 1024.0 MiB\n\Z")

    def test_each_way_is_refused_near_the_limit_and_the_program_goes_on(self):
        for way in WAYS:
            with self.subTest(way):
                self.check_filling(way, "runtime")

    def test_it_holds_however_the_driver_is_reached(self):
        for route in ROUTES:
            for way in ("plain", "async", "graph", "stack"):
                with self.subTest(route=route, way=way):
                    self.check_filling(way, route)

    def test_it_holds_with_the_pool(self):
        self.check_filling("plain", "runtime", "--pool")

    def test_what_is_freed_in_one_way_can_be_had_in_another(self):
        actor = self.start("--limit", "1GiB")
        for way in [*BLOCKS, "plain"]:
            with self.subTest(way):
                actor.do("free", actor.take(way, 320))
                actor.do("sync")

    def test_what_a_stream_has_freed_is_its_own_again_with_no_wait(self):
        for way in ("async", "pool", "graph-temporary"):
            with self.subTest(way):
                actor = self.start("--limit", "1GiB")
                for mib in (320, 320, 200, 380):
                    block = actor.take(way, mib)
                    if way != "graph-temporary":
                        actor.do("free", block)
                self.assertFalse(actor.can_take(way, 600))
                self.assertLessEqual(actor.row(), LIMIT)

    def test_a_graphs_live_block_is_not_taken_for_room(self):
        actor = self.start("--limit", "2GiB")
        actor.take("graph-exchange", 900)
        self.assertFalse(actor.can_take("graph-temporary", 900))
        self.assertLessEqual(actor.row(), 2 * LIMIT)

    def test_what_graphs_have_given_up_is_not_theirs_again(self):
        actor = self.start("--limit", "2GiB")
        actor.take("graph", 512)
        actor.take("graph-temporary", 512)
        actor.do("sync")
        actor.take("plain", 800)
        self.assertFalse(actor.can_take("graph-temporary", 512))
        self.assertLessEqual(actor.row(), 2 * LIMIT)

    def test_two_threads_default_streams_do_not_share_a_running_graphs_memory(self):
        actor = self.start("--limit", "1GiB", route="runtime-per-thread")
        actor.do("readings")  # only a simulated graph is sure to be still running
        actor.take("graph-temporary", 320)
        answer = actor.attempt("in-thread", "take", "graph-temporary", 320 * MIB)
        self.assertEqual(answer, [OUT_OF_MEMORY])
        self.assertTrue(actor.can_take("graph-temporary", 320))

    def test_no_other_thread_gets_the_memory_that_a_launch_is_about_to_reuse(self):
        for way in ("plain", "graph"):
            with self.subTest(way):
                actor = self.start("--limit", "2GiB")
                actor.take("graph-temporary", 1024)
                actor.do("sync")
                actor.do("during-next", "cuGraphLaunch", "take", way, 1024 * MIB)
                actor.take("graph", 1024)
                self.assertLessEqual(actor.row(), 2 * LIMIT)

    def test_a_launch_just_before_the_programs_own_trim_leaves_nothing_to_reuse(self):
        actor = self.start("--limit", "2GiB")
        actor.do("during-next", "cuDeviceGraphMemTrim", f"take graph-temporary {1024 * MIB}; sync")
        actor.do("trim-graphs")
        actor.take("plain", 1024)
        self.assertFalse(actor.can_take("graph-temporary", 1024))

    def test_an_updated_graph_is_sized_anew(self):
        actor = self.start("--limit", "1GiB")
        self.assertFalse(actor.can_take("graph-update", 4000))
        self.assertTrue(actor.can_take("graph-update", 100))

    def test_the_support_for_assert_is_not_taken_for_the_heap(self):
        actor = self.start("--limit", "3GiB", "--report", "row.json")
        actor.do("assert")
        self.assertFalse(actor.can_take("heap", 4000))
        actor.take("heap", 1000)
        actor.do("malloc")
        self.assertAlmostEqual(actor.do("info")[0], 3 * LIMIT - actor.row(), delta=20 * MIB)
        self.assertGreaterEqual(self.report()["heap_bytes"], 1000 * MIB)

    def test_other_code_does_not_use_up_the_room_for_a_heap(self):
        actor = self.start("--limit", "2GiB")
        actor.take("heap", 512)
        actor.take("code", 200)
        self.fill(actor, "plain", 2 * LIMIT)
        actor.do("malloc")
        self.assertLessEqual(actor.row(), 2 * LIMIT)

    def test_threads_that_need_one_context_and_the_same_stacks_all_get_them(self):
        for _ in range(10):
            self.command("--limit", "1GiB").actors[0].do("race", 2048)
            self.running.end()

    def test_a_kernel_that_has_run_in_one_context_is_sized_again_in_the_next(self):
        actor = self.start("--limit", "6GiB")
        self.assertEqual(actor.attempt("two-contexts", 12 * 1024), [OUT_OF_MEMORY])
        self.assertIn("for a kernel's stacks", self.running.said())
        self.assertLessEqual(actor.row(), 6 * LIMIT)

    def test_watching_ruins_no_capture(self):
        actor = self.start("--limit", "2GiB")
        actor.take("pool", 1)
        actor.take("graph-stack", 100)

    def test_code_that_passes_it_is_said_to(self):
        actor = self.start("--limit", "1GiB")
        actor.take("code", 800)
        self.assertRegex(self.running.said(), "could not be refused.* limit is 1024")
        self.assertFalse(actor.can_take("plain", 1))

    def test_a_closed_standard_error_changes_nothing(self):
        actor = self.start("--limit", "1GiB", launcher=("sh", "-c", 'exec "$0" "$@" 2>&-', RUN))
        for mib in (900, 901, 902):
            self.assertFalse(actor.can_take("plain", mib))
        self.assertEqual(self.running.end(), 0)

    def test_it_holds_under_a_limit_on_files(self):
        script = 'ulimit -f 512; exec "$0" "$@"'
        actor = self.start("--limit", "1GiB", launcher=("bash", "-c", script, RUN))
        actor.do("churn", 1, 5000, 4096)
        self.assertFalse(actor.can_take("plain", 900))
        self.assertEqual(self.running.end(), 0)
        self.assertIn("ulimit -f", self.running.said())

    def test_a_reset_gives_back_all_but_pages(self):
        actor = self.start("--limit", "1GiB")
        actor.take("page", 100)
        free = actor.do("info")[0]
        self.fill(actor, "plain")
        actor.do("reset")
        actor.do("start", "runtime")
        self.assertAlmostEqual(actor.do("info")[0], free, delta=4 * MIB)

    def test_the_card_seems_as_large_as_the_limit_and_what_is_free_can_be_had(self):
        actor = self.start("--limit", "1GiB")
        free, total, device_total = actor.do("info")
        self.assertEqual((total, device_total), (LIMIT, LIMIT))
        self.assertAlmostEqual(free, LIMIT - actor.row(), delta=20 * MIB)
        actor.take("plain", free // MIB)
        self.assertEqual(actor.do("info")[0], 0)

    def test_with_no_limit_the_card_is_as_it_is(self):
        alone = self.start(launcher=()).do("info")[1:]
        self.assertEqual(self.start().do("info")[1:], alone)

    def test_a_share_is_of_the_total_in_nvidia_smi(self):
        self.start("--limit", "10 %", "--report", "row.json")
        report = self.report()
        self.assertAlmostEqual(report["limit_bytes"], report["card"]["total_bytes"] / 10, delta=1)

    def test_the_tighter_of_the_option_and_the_variable_holds(self):
        for variable, option in (("1GiB", "2GiB"), ("2GiB", "1GiB")):
            with mock.patch.dict(os.environ, VRAMKIT_LIMIT=variable):
                self.assertEqual(self.start("--limit", option).do("info")[1], LIMIT)

    def test_a_context_that_cannot_fit_is_refused(self):
        actor = self.command("--limit", "32MiB").actors[0]
        self.assertEqual(actor.attempt("start", "runtime"), [OUT_OF_MEMORY])
        self.running.end()
        self.assertRegex(self.running.said(), r"for a context.*\n.*got no memory on device 0\n\Z")

    def test_code_is_counted_at_once(self):
        actor = self.start("--limit", "1GiB")
        free = actor.do("info")[0] // MIB
        actor.take("code", 200)
        self.assertFalse(actor.can_take("plain", free - 190))
        self.assertTrue(actor.can_take("plain", free - 210))

    def test_a_vramkit_pool_gives_up_idle_pages_first(self):
        actor = self.start("--limit", "1GiB")
        before = actor.row()
        actor.do("idle-pool", 400 * MIB)
        self.assertGreaterEqual(actor.row(), before + 400 * MIB)
        actor.take("plain", 400)
        self.assertEqual(self.running.said(), "")

    def test_threads_that_race_stay_under_it(self):
        actor = self.start("--limit", "1GiB", "--report", "row.json")
        before = actor.row()
        self.assertGreater(actor.do("churn", 4, 500, 70 * MIB)[0], 0)
        self.assertEqual(actor.row(), before)
        report = self.report()
        self.assertLessEqual(report["process_bytes"], LIMIT)
        self.assertEqual((report["unattributed_bytes"], report["never_freed"]), (0, []))


class Children(RunTest):
    def test_they_share_the_limit_even_as_they_race(self):
        actors = self.start("--limit", "3GiB", "--report", "row.json", count=3)

        def fill(actor):
            for _ in range(200):
                if not actor.can_take("plain", 24):
                    return

        with ThreadPoolExecutor(len(actors)) as threads:
            list(threads.map(fill, actors))
        rows = sum(actor.row() for actor in actors)
        self.assertTrue(3 * LIMIT - 128 * MIB <= rows <= 3 * LIMIT, rows)
        report = self.report()
        self.assertEqual((report["process_bytes"], report["processes"]), (rows, 3))

    def test_a_stopped_one_keeps_its_share_and_a_killed_one_gives_it_back(self):
        first, second = self.start("--limit", "2GiB", count=2)
        first.take("plain", 800)
        pid = first.pid()
        os.kill(pid, signal.SIGSTOP)
        self.assertFalse(second.can_take("plain", 800))
        self.assertTrue(second.can_take("plain", 100))
        os.kill(pid, signal.SIGKILL)
        soon(lambda: second.can_take("plain", 1200))

    def test_one_that_is_stopped_in_the_middle_of_a_call_hangs_nobody(self):
        first, second = self.start("--limit", "2GiB", count=2)
        pid = first.pid()
        print("churn 2 1000000", 8 * MIB, file=first.input)
        for _ in range(20):
            time.sleep(0.005)
            os.kill(pid, signal.SIGSTOP)
            second.do("free", second.take("plain", 100))
            os.kill(pid, signal.SIGCONT)
        os.kill(pid, signal.SIGKILL)
        soon(lambda: second.can_take("plain", 1400))

    def test_what_the_driver_releases_at_a_wait_is_anothers_to_have(self):
        first, second = self.start("--limit", "2GiB", "--report", "row.json", count=2)
        first.do("free", first.take("async", 800))
        first.do("sync")
        second.take("plain", 900)
        rows = first.row() + second.row()
        self.assertEqual(self.report()["process_bytes"], rows)

    def test_a_forked_worker_counts_for_nothing(self):
        actor = self.start("--limit", "1GiB")
        free = actor.do("info")[0]
        worker = actor.do("fork")[0]
        self.assertEqual(actor.do("info")[0], free)
        os.kill(worker, signal.SIGKILL)
        self.assertFalse(actor.can_take("plain", free // MIB + 2))
        self.assertTrue(actor.can_take("plain", free // MIB))
