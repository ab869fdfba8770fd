import os

import pytest

from uploader import processors

V1 = "cpu,cpuacct/cpu.cfs_{}_us"


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 96),
        ("0::/\n", {"cpu.max": "800000 100000\n"}, 8),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "20000000 100000\n"}, 96),
        ("0::/job/step\n", {"job/cpu.max": "250000 100000\n", "job/step/cpu.max": "max 100000\n"}, 3),
        ("0::/job/step\n", {"job/cpu.max": "900000 100000\n", "job/step/cpu.max": "400000 100000\n"}, 4),
        # A container is shown its own cgroup at the top, under the name that it has on the host.
        (
            "5:memory:/pod:1\n4:cpu,cpuacct:/pod:1\n",
            {V1.format("quota"): "600000", V1.format("period"): "100000"},
            6,
        ),
        ("4:cpu,cpuacct:/\n", {V1.format("quota"): "-1", V1.format("period"): "100000"}, 96),
        (None, {}, 96),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, memberships, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if memberships:
        (tmp_path / "memberships").write_text(memberships)
    monkeypatch.setattr(processors, "_MEMBERSHIPS", str(tmp_path / "memberships"))
    monkeypatch.setattr(processors, "_CGROUPS", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(96)), raising=False)
    assert processors.usable_cores() == cores
