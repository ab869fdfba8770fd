"""Tells a folder whose save over an earlier one stopped between two files, though each of them is whole.

The recorded save shows which files are written together, and in which order.
"""

from collections.abc import Callable, Mapping

from uploader.disk import trainer_names as names
from uploader.round.checkpoints import without_numbers

# By the name of a file within its folder, its time of modification in nanoseconds.
Times = Mapping[str, int]

_SECOND_NS = 10**9
_LONGEST_SAVE_NS = 600 * _SECOND_NS
# By so much, files that are written one after the other, and those of ranks, may seem out of order.
_SLACK_IN_TURN_NS, _SLACK_AT_ONCE_NS = _SECOND_NS // 50, 5 * _SECOND_NS
_WEIGHTS = ""


def left_behind(now: Times, recorded: Times, is_needed: Callable[[str], bool]) -> str | None:
    """The name of a file that is still of an earlier save than the others, or is gone.

    `is_needed` tells the files that `each.has` names.
    """
    return _beside_the_weights(now, recorded) or _among_shares(now, recorded, is_needed)


def _beside_the_weights(now: Times, recorded: Times) -> str | None:
    new, old = _by_role(now), _by_role(recorded)
    if _WEIGHTS not in new or _WEIGHTS not in old:
        return None
    (weights_now, weights), (weights_then, _) = new[_WEIGHTS], old[_WEIGHTS]
    for role, (then, name) in old.items():
        lead = then - weights_then
        if role == _WEIGHTS or abs(lead) > _LONGEST_SAVE_NS:
            continue
        if role not in new:
            return name
        time, name = new[role]
        if (time == then) != (weights_now == weights_then):
            return name if time == then else weights
        slack = 2 * abs(lead) + _SLACK_IN_TURN_NS
        if lead >= 0 and weights_now - time > slack:
            return name
        if lead < 0 and time - weights_now > slack:
            return weights
    return None


def _by_role(times: Times) -> dict[str, tuple[int, str]]:
    """The latest file of the weights, and of each kind of state that goes with them."""
    latest: dict[str, tuple[int, str]] = {}
    for name, time in times.items():
        if names.is_saved_now_and_then(name) or names.is_temporary(name):
            continue
        if names.is_optimizer_state(name):
            role = without_numbers(name)
        elif names.holds_tensors(name) or (name.endswith(".bin") and "args" not in name):
            role = _WEIGHTS
        else:
            continue
        latest[role] = max(latest.get(role, (0, "")), (time, name))
    return latest


def _is_rewritten(name: str) -> bool:
    """Not so a tokenizer, or the arguments of the run."""
    return names.may_hold_tensors(name) and "args" not in name


def _among_shares(now: Times, recorded: Times, is_needed: Callable[[str], bool]) -> str | None:
    def is_a_share(name: str) -> bool:
        if names.is_saved_now_and_then(name):
            return False
        return (
            names.is_a_share(name) or name == names.DCP_METADATA or (is_needed(name) and _is_rewritten(name))
        )

    shares = sorted(filter(is_a_share, now.keys() & recorded.keys()), key=recorded.__getitem__)
    if not shares or (span := recorded[shares[-1]] - recorded[shares[0]]) > _LONGEST_SAVE_NS:
        return None
    untouched = [name for name in shares if now[name] == recorded[name]]
    if untouched:
        return untouched[0] if len(untouched) < len(shares) else None
    latest = 0
    for name in shares:
        if latest - now[name] > 2 * span + _SLACK_AT_ONCE_NS:
            return name
        latest = max(latest, now[name])
    return None
