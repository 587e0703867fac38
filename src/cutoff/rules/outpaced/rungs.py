"""The rungs at which runs are compared: fixed fractions of each run's horizon, four per doubling."""

from bisect import bisect_right

RUNGS_PER_DOUBLING = 4
RUNG_FRACTIONS = tuple(2.0 ** (step / RUNGS_PER_DOUBLING) for step in range(-30, 0))
FIRST_JUDGED_RUNG = RUNGS_PER_DOUBLING  # At 1.1%. Earlier rungs only supply the scores at half of a judged one.
FINAL_RUNG = len(RUNG_FRACTIONS)  # The index of a run's last report, after all the fractions.


def find_rung(fraction: float) -> int:
    """Return the last rung at or before a `fraction` of the horizon, or -1."""
    return bisect_right(RUNG_FRACTIONS, fraction) - 1


def find_new_rung(previous_epoch: float, epoch: float, horizon: float) -> int | None:
    """Return the judged rung that the report at `epoch` is the first to reach, if any."""
    if epoch >= horizon:
        return None
    rung = find_rung(epoch / horizon)
    return rung if rung >= FIRST_JUDGED_RUNG and previous_epoch / horizon < RUNG_FRACTIONS[rung] else None
