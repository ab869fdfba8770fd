from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from uploader.authoring.draft import NOT_RESULTS, draft_rules
from uploader.authoring.draft_text import Header, draft_text
from uploader.authoring.lint import lint
from uploader.disk.classify import resolve
from uploader.disk.layout import layout_problems
from uploader.disk.walk import DiskFile, Tree
from uploader.filetypes import has_binary_name
from uploader.manifest.load import Loader
from uploader.manifest.model import InGit
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import folder_of, with_ancestors
from uploader.round.missing import missing_problems

FOLDERS = ["a", "s1", "s22", "3", "adapter", "checkpoint-1", "logs", "raw_completions", "x [1]", ".cache"]
FILES = [
    "a.json",
    "7",
    "x.log",
    "b.out",
    "adapter_config.json",
    "optimizer.pt",
    "completions.txt",
    ".x",
    "a.b,c",
]

paths = st.builds(
    lambda folders, name: "/".join([*folders, name]),
    st.lists(st.sampled_from(FOLDERS), max_size=3),
    st.sampled_from(FILES),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.dictionaries(paths, st.booleans(), max_size=25))
def test_a_draft_declares_every_result_and_raises_no_warning(is_tracked):
    files = sorted({*is_tracked, "a/a.json"})
    tree = Tree([DiskFile(path, 1) for path in files], sorted(with_ancestors(set(map(folder_of, files)))))
    draft = draft_rules(tree, tracked=set(filter(is_tracked.get, files)))
    text = draft_text(Header("file:///schema.json", "r", "out", "lab/d", "lab/m"), draft)
    manifest = Loader().parse(text, Path("artifacts.yaml"))
    rules = Rules(manifest)
    found = resolve(rules, tree, Scope(), has_binary_name)
    assert [*lint(manifest), *found.problems, *missing_problems(rules, Scope(), found)] == []
    assert not found.discarded
    assert list(layout_problems(manifest, found.declared)) == []
    in_git = [path for path in files if isinstance(rules.rule_on(path, has_binary_name).rule, InGit)]
    assert all(map(is_tracked.get, in_git))
    assert not any(".cache/" in item.path for item in found.declared)
    assert all(NOT_RESULTS.matches(file.path) for file, _ in found.ignored)
