"""The explanation, the picture and the log, on the simulated driver and on a GPU."""

import csv
import json
import os
import shutil
import signal
import subprocess
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import harness
from harness import MIB, RunTest


def bytes_by_name(lines):
    return {line["name"]: line["bytes"] for line in lines}


def resident_kib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0])


class Explanation(RunTest):
    def play_story(self, actor):
        """Returns the row at its peak."""
        actor.do("table", 300 * MIB)
        actor.do("workspace", 64 * MIB)
        passing = actor.take("plain", 500)
        peak = actor.row()
        actor.do("free", passing)
        actor.take("plain", 2)
        return peak

    def test_it_is_of_the_peak_and_names_who_asked(self):
        peak = self.play_story(self.start("--report", "row.json"))
        report = self.report()
        self.assertEqual((report["format_version"], report["process_bytes"]), (1, peak))
        owners = bytes_by_name(report["owners"])
        self.assertEqual(owners["cuBLAS"], 64 * MIB)
        self.assertEqual(owners[f"the program {Path(harness.ACTOR).name}"], 800 * MIB)
        self.assertEqual(sum(owners.values()) + report["unattributed_bytes"], peak)
        sites = [(site["name"].split(",")[0], site["bytes"] // MIB) for site in report["sites"]]
        expected = [("actor::take_plain", 500), ("actor::make_table", 300), ("take_workspace", 64)]
        self.assertEqual(sites[:3], expected)
        self.assertEqual([site["bytes"] // MIB for site in report["never_freed"]], [300, 64, 2])

    def test_each_kind_has_its_line_and_they_add_up(self):
        actor = self.start("--report", "row.json")
        rises = {}
        for kind, step in {
            "code": ("take", "code", 40 * MIB),
            "stacks": ("take", "stack", 100 * MIB),
            "heap size": ("take", "heap", 200 * MIB),
            "heap": ("malloc",),
            "async": ("take", "async", 50 * MIB),
            "graph": ("take", "graph", 70 * MIB),
            "array": ("take", "array", 20 * MIB),
        }.items():
            before = actor.row()
            actor.do(*step)
            rises[kind] = actor.row() - before
        before = actor.row()
        for _ in range(40):
            actor.do("stream")
        peak = actor.row()
        report = self.report()
        lines = bytes_by_name(report["measured"])
        self.assertEqual(report["process_bytes"], peak)
        for found, expected in (
            (lines["code"] + report["heap_bytes"], rises["code"] + rises["heap"]),
            (lines["streams"], peak - before),
            (lines["allocations"], rises["array"]),
            (report["heap_bytes"], (8 + 200) * MIB),
            (report["async_pool_bytes"], rises["async"]),
            (report["graph_node_bytes"], rises["graph"]),
            (report["unattributed_bytes"], 0),
        ):
            self.assertAlmostEqual(found, expected, delta=4 * MIB)
        self.assertGreater(report["stack_bytes"], rises["stacks"])

    def test_the_support_for_assert_is_code(self):
        self.start("--report", "row.json").do("assert")
        self.assertEqual(self.report()["heap_bytes"], 0)

    def test_the_default_heap_has_its_line(self):
        self.start("--report", "row.json").do("malloc")
        self.assertAlmostEqual(self.report()["heap_bytes"], 8 * MIB, delta=2 * MIB)

    def test_a_reset_that_leaves_a_page_spoils_nothing(self):
        actor = self.start("--report", "row.json")
        actor.take("page", 2)
        peak = self.play_story(actor)
        actor.do("reset")
        actor.do("start", "runtime")
        self.assertEqual(self.report()["process_bytes"], peak)

    def test_only_a_row_that_is_lost_at_the_peak_is_said_to_be(self):
        for later_mib in (2, 2000):
            actor = self.start("--report", "row.json")
            peak = self.play_story(actor)
            actor.do("lose-row")
            actor.take("async", later_mib)  # whose row cannot be inferred
            self.assertEqual(self.report()["process_bytes"], peak if later_mib == 2 else None)

    def test_nvml_is_asked_only_for_a_change_that_is_in_doubt_or_under_a_limit(self):
        for options, step, is_asked in (
            ((), ("take", "stack", 0), False),
            ((), ("take", "page", 2 * MIB), False),
            ((), ("take", "plain", 3 * MIB + 5), False),
            ((), ("take", "code", 2 * MIB), True),
            (("--limit", "2GiB"), ("take", "page", 2 * MIB), True),
            (("--limit", "2GiB"), ("take", "stack", 0), False),
        ):
            with self.subTest(options=options, step=step):
                actor = self.start("--report", "row.json", *options)
                actor.take("plain", 100)  # more than the actor's own look took
                before = actor.do("readings")[0]
                actor.do(*step)
                self.assertEqual(actor.do("readings")[0] > before, is_asked)
                row = actor.row()
                self.assertEqual(self.report()["process_bytes"], row)

    def test_a_block_that_arrives_during_a_reading_is_counted_once(self):
        actor = self.start("--report", "row.json")
        actor.do("overlap", 1000 * MIB)
        row = actor.row()
        self.assertEqual(self.report()["process_bytes"], row)

    def test_a_neighbour_that_frees_as_much_hides_no_growth_of_an_async_pool(self):
        actor = self.start("--report", "row.json")
        actor.do("neighbour", 1024 * MIB)
        actor.take("plain", 2)
        actor.do("neighbour", 0)
        actor.take("async", 1024)
        self.assertEqual(self.report()["async_pool_bytes"], 1024 * MIB)

    def test_it_adds_up_while_threads_allocate_and_free(self):
        for _ in range(3):
            self.start("--report", "row.json").do("flicker", 4, 1000, 64 * MIB)
            report = self.report()
            self.assertEqual(report["unattributed_bytes"], 0)
            self.assertGreater(min(bytes_by_name(report["owners"]).values()), 0)

    def test_calls_of_another_kind_are_not_blamed_for_the_blocks_that_they_overlap(self):
        for size in (64 * MIB, 3 * MIB + 5, 4096):
            with self.subTest(size):
                actor = self.start("--report", "row.json")
                actor.do("flicker-beside-streams", 2, 1000, size)
                actor.take("plain", 1000)
                lines = bytes_by_name(self.report()["measured"])
                self.assertAlmostEqual(lines["allocations"], 1000 * MIB, delta=8 * MIB)

    def test_code_that_comes_and_goes_beside_small_blocks_leaves_no_trace(self):
        for small_blocks, code_mib in ((0, 300), (200, 2)):
            with self.subTest(small_blocks):
                actor = self.start("--report", "row.json")
                for _ in range(small_blocks):
                    actor.do("take", "plain", 4096)
                actor.take("code", code_mib)
                for _ in range(5):
                    actor.do("during-next", "cuModuleLoadData", "flicker 1 30 4096")
                    actor.do("passing-code", 100 * MIB)
                actor.take("plain", 1000)
                lines = bytes_by_name(self.report()["measured"])
                self.assertAlmostEqual(lines["code"], code_mib * MIB, delta=4 * MIB)
                self.assertAlmostEqual(lines["allocations"], 1000 * MIB, delta=4 * MIB)

    def test_what_an_async_pool_releases_during_a_reading_is_counted_once(self):
        actor = self.start("--report", "row.json", "--limit", "2GiB")
        actor.do("free", actor.take("async", 320))
        actor.do("sync-in-next-reading")
        actor.take("plain", 1000)
        report = self.report()
        self.assertEqual(bytes_by_name(report["measured"])["allocations"], 1000 * MIB)
        self.assertEqual(report["unattributed_bytes"], 0)

    def test_what_graphs_give_up_while_threads_allocate_leaves_their_line(self):
        for _ in range(10):
            actor = self.start("--report", "row.json", "--limit", "1GiB")
            actor.take("graph-temporary", 256)
            actor.do("sync")
            actor.do("churn", 4, 50, 30 * MIB)
            report = self.report()
            self.assertEqual(report["unattributed_bytes"], 0)
            self.assertGreater(min(bytes_by_name(report["owners"]).values()), 0)

    def test_a_report_to_a_redirected_stream_keeps_what_is_there(self):
        script = 'echo earlier >&2; exec "$0" "$@"'
        self.start("--report", "/dev/stderr", launcher=("sh", "-c", script, harness.RUN))
        self.running.end()
        self.assertRegex(self.running.said(), r"\Aearlier\nvramkit-run: GPU memory at its peak")

    def test_by_default_it_is_a_table_on_standard_error(self):
        peak = self.play_story(self.start())
        self.running.end()
        said = self.running.said()
        self.assertRegex(said, rf"{peak // MIB}\.00 +the command in nvidia-smi")
        self.assertRegex(said, r"(?s) 64\.00 +cuBLAS.*call sites.*make_table.*never freed")

    def test_it_has_the_keys_of_the_librarys_own_report(self):
        with mock.patch.dict(os.environ, VRAMKIT_REPORT=str(self.folder / "own.json")):
            self.start(launcher=()).do("idle-pool", MIB)
        own = self.report("own.json")
        self.start("--report", "row.json")
        self.assertLess(set(own), set(self.report()))

    def test_it_survives_a_crash_and_a_kill(self):
        for number in (signal.SIGSEGV, signal.SIGKILL):
            with self.subTest(number):
                actor = self.start("--report", "row.json")
                peak = self.play_story(actor)
                os.kill(actor.pid(), number)
                self.assertEqual(self.running.process.wait(timeout=30), -number)
                report = self.report()
                self.assertEqual(report["process_bytes"], peak)
                self.assertEqual(report["never_freed"][0]["bytes"], 300 * MIB)

    def test_names_stay_text(self):
        name = "<b>&\"quo'ted\\ \x1b[1m =é"
        with mock.patch.object(harness, "ACTOR", shutil.copy(harness.ACTOR, self.folder / name)):
            actor = self.start("--report", "row.json", "--plot", "row.svg", "--log", "calls.csv")
        actor.do("table", 300 * MIB)
        self.assertIn(f"the program {name}", bytes_by_name(self.report()["owners"]))
        picture = ElementTree.parse(self.folder / "row.svg").getroot()
        self.assertIn("the program <b>&\"quo'ted\\", "".join(picture.itertext()))
        with (self.folder / "calls.csv").open(newline="") as log:
            header, *rows = csv.reader(log)
        self.assertEqual({len(row) for row in rows}, {len(header)})

    def test_the_picture_has_the_owners_the_limit_and_the_peak(self):
        actor = self.start("--limit", "2GiB", "--plot", "row.svg")
        self.play_story(actor)
        self.assertFalse(actor.can_take("plain", 2000))
        self.running.end()
        text = "".join(ElementTree.parse(self.folder / "row.svg").getroot().itertext())
        for part in ("cuBLAS: at most 64", "the CUDA context", "refused 1 call", "eak"):
            self.assertIn(part, text)

    def test_the_log_says_who_was_refused(self):
        actor = self.start("--limit", "2GiB", "--log", "calls.csv")
        self.assertFalse(actor.can_take("plain", 2000))
        self.running.end()
        with (self.folder / "calls.csv").open(newline="") as log:
            refused = [row for row in csv.DictReader(log) if row["Action"] == "allocate failure"]
        self.assertEqual(
            [row["Tag"] for row in refused], [f"the program {Path(harness.ACTOR).name}"]
        )

    @unittest.skipUnless("RUN_REPLAY" in os.environ, "vramkit-replay is not built")
    def test_the_log_of_two_processes_replays(self):
        for actor in self.start("--log", "calls.csv", count=2):
            self.play_story(actor)
        self.running.end()
        replay = [os.environ["RUN_REPLAY"], "--simulate", "--json", self.folder / "calls.csv"]
        replayed = subprocess.run(replay, capture_output=True, check=True, text=True)
        self.assertEqual(replayed.stderr, "")
        found = json.loads(replayed.stdout)
        self.assertEqual(found["peak_requested_bytes"], (366 + 864) * MIB)

    def test_host_memory_does_not_grow_with_the_run(self):
        actor = self.start()
        pids = (actor.pid(), self.running.process.pid)
        actor.do("churn", 1, 2000, 4096)
        before = [resident_kib(pid) for pid in pids]
        actor.do("churn", 1, 20000, 4096)
        for pid, kib in zip(pids, before, strict=True):
            growth = resident_kib(pid) - kib
            print(f"20,000 pairs added {growth} KiB of host memory")
            self.assertLess(growth, 600)
