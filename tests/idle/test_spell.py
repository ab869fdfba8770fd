import math

import pytest

from uploader.errors import UploaderError
from uploader.idle.spell import Escalation, IdleSettings, IdleSpell
from uploader.problems import ExitCode

IDLE, BUSY, FAILED = [0, 5], [0, 6], None


def escalation_times(*stretches, **settings):
    """Each stretch is (seconds, what the samples show)."""
    spell = IdleSpell(IdleSettings(**settings))
    samples = [sample for seconds, sample in stretches for _ in range(seconds // 30)]
    times = []
    for step, sample in enumerate(samples):
        if sample is FAILED:
            spell.miss(step * 30)
        elif spell.observe(step * 30, sample) is not None:
            times.append(step * 30)
    return times


def test_a_spell_escalates_at_doubling_intervals():
    assert escalation_times((6000, IDLE)) == [600, 1200, 2400, 4800]


def test_with_no_delay_it_still_backs_off():
    assert escalation_times((300, IDLE), idle_after=0) == [0, 60, 120, 240]


def test_one_busy_gpu_starts_the_count_again():
    assert escalation_times((1500, IDLE), (30, BUSY), (900, IDLE)) == [600, 1200, 2130]


def test_a_small_pod_does_not_escalate():
    assert escalation_times((900, [0])) == []
    assert escalation_times((900, [0]), min_gpus=1) == [600]


def test_a_failed_sample_neither_escalates_nor_ends_the_spell():
    assert escalation_times((600, IDLE), (60, FAILED), (60, IDLE)) == [660]


def test_a_long_blind_stretch_ends_the_spell():
    assert escalation_times((300, IDLE), (900, FAILED), (900, IDLE)) == [1800]


def test_the_message_gives_the_facts_and_the_remedy():
    message = str(Escalation("pod-7", "upload", 8, 12 * 3600, 44, "3 files (1.0 GB)"))
    assert message.startswith("[gpu-idle-escalation] pod-7: 8 GPUs idle for 12.0 h in phase upload.")
    for part in ("$528.00", "3 files (1.0 GB)", "Release the GPUs", "--root"):
        assert part in message


def test_the_message_leaves_out_what_is_unknown():
    message = str(Escalation("pod-7", "upload", 8, 600, None, None))
    assert "$" not in message
    assert "Left" not in message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("interval", 0),
        ("interval", math.inf),
        ("idle_after", -1),
        ("idle_after", math.nan),
        ("min_gpus", 0),
        ("gpu_price", -1),
        ("notify_cmd", "say 'unclosed"),
        ("notify_cmd", " "),
    ],
)
def test_bad_settings_are_wrong_usage(name, value):
    with pytest.raises(UploaderError, match="--" + name.replace("_", "-")) as raised:
        IdleSettings(**{name: value})
    assert raised.value.exit_code is ExitCode.USAGE
