"""A user who knows nothing but the messages, and does what they say until every command passes."""

import re
import subprocess

from tests.search.layout import CHECKPOINTS, ROOTS, content, folder_of

# Each try mends one problem, and a pod has at most some twenty files.
MOST_TRIES = 30


class User:
    """Where a message offers several ways, `taste` picks one. Each of them has to lead on."""

    def __init__(self, world, taste):
        self.world, self.taste = world, taste
        self.pod, self.flags = 0, {}

    def finish_the_round(self):
        world = self.world
        for pod in [number for number, disk in enumerate(world.pods) if disk.files()] or [0]:
            self.finish_pod(pod)
        if world.restored:
            self._until_it_passes(world.verify)
            world.look()
            assert world.fetched.exit_code == 0, "`verify` passes, and `fetch` does not"

    def finish_pod(self, pod):
        self.pod, self.flags = pod, {}
        self._until_it_passes(lambda: self.world.apply(pod, **self.flags))

    def _until_it_passes(self, command):
        seen = []
        for _ in range(MOST_TRIES):
            if not (problems := command().problems):
                return
            problem = problems[0]
            assert seen.count((problem.kind, problem.path)) < 3, f"following this does not help: {problem}"
            seen.append((problem.kind, problem.path))
            ways = [way for words, way in WAYS.get(problem.kind, {}).items() if words in problem.message]
            assert ways, f"this gives no advice that the search knows ({problem.kind}): {problem}"
            way = ways[self.taste % len(ways)]
            self.world.log.append(f"ADVICE: {way.__name__}, for {problem.path}")
            if "On a machine that has the right bytes" in problem.message and way is not User.remove_it:
                self._where_the_file_is(way, problem)
            else:
                way(self, problem)
        raise AssertionError(f"the advice has no end: {seen}")

    def _where_the_file_is(self, way, problem):
        pods = self.world.pods
        holders = [pod for pod in (self.pod, *range(len(pods))) if problem.path in pods[pod].files()]
        if not holders:
            self.remove_it(problem)
            return
        there = User(self.world, self.taste)
        there.pod = holders[0]
        way(there, problem)
        there._until_it_passes(lambda: self.world.apply(there.pod, only=problem.path, **there.flags))

    def declare(self, problem):
        self.world.toggle("declares_all_logs")

    def overwrite(self, problem):
        self.flags["overwrite"] = True

    def take_over(self, problem):
        self.flags["take_over"] = True

    def delete_it(self, problem):
        self.world.pods[self.pod].erase(problem.path)

    def change_prefix(self, problem):
        path = self._the_one_on_disk(problem) if "collides with" in problem.message else problem.path
        self.world.edit(_root(path), prefix=f"new{next(self.world.numbers)}", strip="")

    def rename_on_disk(self, problem):
        disk = self.world.pods[self.pod]
        files, path = disk.files(), self._the_one_on_disk(problem)
        disk.erase(path)
        # A checkpoint keeps the names of its files.
        folder = "evals/a" if _root(path) == "models" else "/".join(path.split("/")[:2])
        disk.write(f"{folder}/renamed{next(self.world.numbers)}", files[path])

    def remove_the_recorded_one(self, problem):
        files = self.world.pods[self.pod].files()
        self._remove(min(_both(problem), key=lambda path: path in files))

    def remove_it(self, problem):
        self._remove(problem.path)

    def produce(self, problem):
        data = self.world.restored.get(problem.path) or content(problem.path, 0)
        self.world.pods[self.pod].write(problem.path, data)
        self.world.apply(self.pod, **self.flags)

    def give_the_folder_up(self, problem):
        folder, disk = folder_of(problem.path), self.world.pods[self.pod]
        assert folder in CHECKPOINTS
        disk.erase_folder(folder)
        problems = self.world.remove(self.pod, only=folder + "/").problems
        # None of it may have been sent.
        if any(problem.kind not in ("no-match", "no-records") for problem in problems):
            self._remove(folder + "/")

    def narrow_the_ignore_rule(self, problem):
        for place in self.world.layout.ignored:
            self.world.toggle_ignore(place)

    def add_a_repo(self, problem):
        layout = self.world.layout
        closed = [key for key in layout.generations if key not in layout.overflows]
        named = [key for key in closed if layout.repo_id(key) in problem.message]
        assert named, f"the chain has no end, and yet: {problem}"
        self.world.toggle_overflow(named[0])

    def run_the_commands(self, problem):
        for commands in re.findall(r"`((?:git|cd) [^`]+)`", problem.message):
            subprocess.run(commands, shell=True, check=True, capture_output=True)

    def apply_everywhere(self, problem):
        for pod in range(len(self.world.pods)):
            User(self.world, self.taste).finish_pod(pod)
        # The attempt of a root that has since begun another is left for a person to decide.
        if self.world.verify().state in ("open", "failed"):
            self.close(problem)

    def close(self, problem):
        self._until_it_passes(lambda: self.world.close(self.pod))

    def _the_one_on_disk(self, problem):
        files = self.world.pods[self.pod].files()
        path = next((path for path in _both(problem) if path in files), None)
        assert path, f"neither file is on this disk: {problem}"
        return path

    def _remove(self, place):
        self._until_it_passes(lambda: self.world.remove(self.pod, only=place))


def _root(path):
    root = path.partition("/")[0]
    assert root in ROOTS
    return root


def _both(problem):
    """The two files of a collision."""
    return problem.path, re.search(r"collides with (\S+):", problem.message)[1]


# For each kind of problem: the words of a message that offer a way, and how the user takes it.
WAYS = {
    "undeclared": {"Declare it": User.declare},
    "missing": {
        "Produce it": User.produce,
        "To give the folder up": User.give_the_folder_up,
        "Narrow that rule": User.narrow_the_ignore_rule,
    },
    "collision": {
        "Rename the one": User.rename_on_disk,
        "another `prefix`": User.change_prefix,
        "`uploader remove": User.remove_the_recorded_one,
    },
    "conflict": {
        "--overwrite": User.overwrite,
        "another `prefix`": User.change_prefix,
        "gives both up": User.remove_it,
    },
    "other-attempt": {"--take-over": User.take_over},
    "removed": {"--overwrite": User.overwrite, "Delete it": User.delete_it},
    "not-on-hub": {"`uploader remove": User.remove_it},
    "no-room": {"Add a repo": User.add_a_repo},
    "not-pushed": {"git ": User.run_the_commands},
    "divided": {"Run `uploader apply`": User.apply_everywhere},
    "unfinished": {"`uploader apply`": User.apply_everywhere, "`uploader close`": User.close},
}
