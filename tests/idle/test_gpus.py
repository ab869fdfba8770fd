import pytest

from uploader.idle.gpus import parse_utilization
from uploader.programs import ProgramFailed


def test_warnings_among_the_readings_are_passed_over():
    assert parse_utilization("0\r\n 97\n\nWARNING: infoROM is corrupted at gpu 0000:00:04.0\n") == [0, 97]


@pytest.mark.parametrize("output", ["", "No devices were found", "0\n0\n[N/A]", "0\n0\n[GPU requires reset]"])
def test_a_gpu_without_a_reading_is_never_idle(output):
    with pytest.raises(ProgramFailed):
        parse_utilization(output)
