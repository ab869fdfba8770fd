"""What `plan` says where captures and `keep_last` decide a file's fate."""

from tests.support import everything, named


def test_plan_does_not_promise_to_send_a_file_that_is_retired_or_has_no_place(pod):
    files = {f"{cell}_run/step-{step}/w.bin": bytes(step) for cell in "ab" for step in (1, 2)}
    keys = {"strip": "{cell}_run", "prefix": "r/{cell}", "keep_last": {"dir": "*/step-*", "count": 1}}
    machine = pod(files | {"loose/w.bin": b"x"}, artifacts=everything(**keys))
    result = machine.plan(expect=4, explain=["a_run/step-2/w.bin", "a_run/step-1/w.bin", "loose/w.bin"])
    newer, older, loose = result.explanations.values()
    assert newer.endswith("sends it to lab/data:r/a/step-2/w.bin")
    assert older.endswith("its `keep_last` discards this older folder")
    assert ("cannot place it" in loose, named(result, "strip")) == (True, ["loose/w.bin"])
    assert [(rule.files, rule.size) for rule in result.rules if rule.kind == "discard"] == [(2, 2)]
