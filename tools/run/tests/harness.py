"""Starts vramkit-run, and steers the CUDA programs under it. See actor.cpp for their steps."""

import json
import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

RUN = os.environ["RUN_PROGRAM"]
ACTOR = os.environ["RUN_ACTOR"]
MIB = 1 << 20
OUT_OF_MEMORY = 2
NOT_SUPPORTED = 801
STEPS_FOR_ONE_DRIVER = (
    "two-contexts",
    "lose-row",
    "readings",
    "neighbour",
    "overlap",
    "sync-in-next-reading",
    "during-next",
)


class Actor:
    def __init__(self):
        steps, to_actor = os.pipe()
        from_actor, answers = os.pipe()
        self.own_ends = (steps, answers)
        self.input = os.fdopen(to_actor, "w", buffering=1)
        self.output = os.fdopen(from_actor)

    def shell_command(self):
        return f"{shlex.quote(str(ACTOR))} <&{self.own_ends[0]} >&{self.own_ends[1]}"

    def attempt(self, *words):
        """The driver's result, and then the step's own numbers."""
        print(*words, file=self.input)
        answer = [int(word) for word in self.output.readline().split()]
        assert answer, f"the program ended at {words}"
        if answer[0] == NOT_SUPPORTED and words[0] in STEPS_FOR_ONE_DRIVER:
            raise unittest.SkipTest(f"this driver cannot do the step {words[0]}")
        return answer

    def do(self, *words):
        result, *numbers = self.attempt(*words)
        assert result == 0, f"{words} gave the error {result}"
        return numbers

    def take(self, way, mib):
        """The block's number."""
        return self.do("take", way, mib * MIB)[0]

    def can_take(self, way, mib):
        result = self.attempt("take", way, mib * MIB)[0]
        assert result in (0, OUT_OF_MEMORY), f"{way} gave the error {result}"
        return result == 0

    def row(self):
        return self.do("row")[0]

    def pid(self):
        return self.do("pid")[0]


class Command:
    """One vramkit-run. Its command is an actor, or a shell with several."""

    def __init__(self, folder, options, count, launcher):
        self.actors = [Actor() for _ in range(count)]
        self.errors = Path(tempfile.mkstemp(dir=folder)[1])
        starts = [actor.shell_command() for actor in self.actors]
        script = f"exec {starts[0]}" if count == 1 else " & ".join([*starts, "wait"])
        ends = [end for actor in self.actors for end in actor.own_ends]
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*launcher, *options, "bash", "-c", script],
                pass_fds=ends,
                stderr=errors,
                cwd=folder,
            )
        for end in ends:
            os.close(end)

    def end(self):
        """Returns the exit status."""
        for actor in self.actors:
            actor.input.close()
            actor.output.close()
        return self.process.wait(timeout=30)

    def said(self):
        return self.errors.read_text()


class RunTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def command(self, *options, count=1, launcher=(RUN,)):
        self.running = Command(self.folder, options, count, launcher)
        self.addCleanup(self.running.end)
        self.addCleanup(self.running.process.kill)
        return self.running

    def start(self, *options, route="runtime", count=1, launcher=(RUN,)):
        """Actors that have their contexts."""
        actors = self.command(*options, count=count, launcher=launcher).actors
        for actor in actors:
            actor.do("start", route)
            actor.row()  # the first look takes a few pages for a moment
        return actors[0] if count == 1 else actors

    def report(self, name="row.json"):
        """Ends the command first."""
        self.running.end()
        return json.loads((self.folder / name).read_text())
