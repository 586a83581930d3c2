"""--pool, on the simulated driver and on a GPU."""

from harness import MIB, RunTest

INVALID_VALUE = 1


class Pool(RunTest):
    def test_a_freed_block_is_kept_and_used_again(self):
        actor = self.start("--pool")
        block, address = actor.do("take", "plain", 8 * MIB)
        row = actor.row()
        actor.do("free", block)
        self.assertEqual(actor.row(), row)
        self.assertEqual(actor.do("take", "plain", 8 * MIB)[1], address)

    def test_most_of_what_is_freed_goes_back_to_the_card(self):
        actor = self.start("--pool")
        before = actor.row()
        for block in [actor.take("plain", 30) for _ in range(60)]:
            actor.do("free", block)
        self.assertLessEqual(actor.row() - before, 384 * MIB)

    def test_a_free_waits_for_the_work_on_its_block(self):
        """The simulated driver ends the program if nothing orders the write and the next read."""
        actor = self.start("--pool")
        first, address = actor.do("take", "plain", 4096)
        actor.do("write", first, 5)
        actor.do("free", first)
        second, again = actor.do("take", "plain", 4096)
        self.assertEqual(again, address)
        self.assertEqual(actor.do("peek", second)[0], 5)

    def test_blocks_are_aligned_and_known_by_their_own_range(self):
        actor = self.start("--pool")
        for size in (2, 700, 4096, 3 * MIB + 2):
            block, address = actor.do("take", "plain", size)
            self.assertEqual(address % 512, 0)
            self.assertEqual(actor.do("range", block), [address, size, size])

    def test_a_second_free_is_an_error_and_harms_no_other_block(self):
        actor = self.start("--pool")
        blocks = [actor.do("take", "plain", 4096)[0] for _ in range(3)]
        actor.do("write", blocks[2], 9)
        for block in blocks[:2]:
            actor.do("free", block)
            self.assertEqual(actor.attempt("free", block), [INVALID_VALUE])
        self.assertEqual(actor.do("read", blocks[2])[0], 9)

    def test_a_free_in_a_capture_spares_it_and_keeps_the_block_from_others(self):
        actor = self.start("--pool")
        block, address = actor.do("take", "plain", 4096)
        actor.do("free-in-capture", block)
        other, elsewhere = actor.do("take", "plain", 4096)
        self.assertNotEqual(elsewhere, address)
        actor.do("free", other)
        self.assertIn(address, [actor.do("take", "plain", 4096)[1] for _ in range(2)])

    def test_idle_memory_makes_way_under_a_limit(self):
        actor = self.start("--pool", "--limit", "1GiB")
        for block in [actor.take("plain", 40) for _ in range(6)]:
            actor.do("free", block)
        actor.take("page", 400)
        self.assertEqual(self.running.said(), "")

    def test_idle_memory_makes_way_on_a_full_card(self):
        actor = self.start("--pool")
        blocks = [actor.take("plain", 40) for _ in range(6)]
        actor.take("plain", actor.do("info")[0] // MIB - 20)
        for block in blocks:
            actor.do("free", block)
        actor.take("plain", 200)

    def test_a_capture_whose_stream_is_destroyed_holds_nothing_back(self):
        actor = self.start("--pool")
        actor.do("abandon-capture")
        block, address = actor.do("take", "plain", 4096)
        actor.do("free", block)
        self.assertEqual(actor.do("take", "plain", 4096)[1], address)

    def test_it_goes_on_after_a_reset(self):
        actor = self.start("--pool", "--report", "row.json")
        actor.take("plain", 8)
        row = actor.row()
        actor.do("reset")
        actor.do("start", "runtime")
        block = actor.take("plain", 8)
        self.assertEqual(actor.row(), row)
        actor.do("write", block, 3)
        self.assertEqual(actor.do("read", block)[0], 3)
        self.assertEqual(self.report()["unattributed_bytes"], 0)

    def test_threads_share_it(self):
        actor = self.start("--pool", "--report", "row.json")
        self.assertEqual(actor.do("churn", 4, 500, 100_000), [0])
        report = self.report()
        self.assertEqual((report["unattributed_bytes"], report["never_freed"]), (0, []))

    def test_the_pools_own_pages_are_not_taken_for_the_programs(self):
        [actor] = self.command("--pool", "--report", "row.json", "--log", "calls.csv").actors
        actor.do("start", "runtime")
        actor.do("table", MIB)
        tables = [site for site in self.report()["sites"] if "make_table" in site["name"]]
        self.assertLessEqual(sum(site["bytes"] for site in tables), MIB)
        self.assertEqual((self.folder / "calls.csv").read_text().count(",allocate,"), 1)

    def export_second_block(self, owner):
        for value in (1, 2):
            block = owner.do("take", "plain", 4096)[0]
            owner.do("write", block, value)
        return owner.do("export", block)

    def test_another_process_of_the_command_opens_the_right_bytes(self):
        owner, user = self.start("--pool", count=2)
        block, address = user.do("import", *self.export_second_block(owner))
        self.assertEqual(user.do("read", block)[0], 2)
        self.assertEqual(user.do("range", block), [address, 4096, 4096])
        user.do("free", block)

    def test_a_stranger_gets_an_error_and_never_the_wrong_bytes(self):
        handle = self.export_second_block(self.start("--pool"))
        self.assertIn("--pool", self.running.said())
        self.assertNotEqual(self.start(launcher=()).attempt("import", *handle)[0], 0)
        self.assertNotEqual(self.start().attempt("import", *handle)[0], 0)
        self.assertIn("--pool", self.running.said())
