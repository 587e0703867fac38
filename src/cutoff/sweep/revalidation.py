"""Whether a cut by comparison is still justified by the current peers."""

import math

from cutoff.policy import Policy, decode_sweep_policy
from cutoff.record import RunRecord
from cutoff.sweep.peers import PeerTracker

# While its leader is still a peer, a cut is reversed only if even the strictest setting would keep the run.
_MIN_WORTH_INCREASE = 4.0


def reevaluate_stop(policy: Policy | None, record: RunRecord, tracker: PeerTracker) -> float | None:
    """Return the worth of a cut run that `policy` would now keep, or None if the cut stands."""
    has_lost_leader = bool(record.cut_by) and not tracker.has_peer_named(record.cut_by)
    if policy is None:
        return math.inf if has_lost_leader else None
    peers = tracker.create_snapshot(record)
    if not len(record.history):
        return math.inf if policy.decide_start(peers) is None else None
    verdict = policy.judge_report(record.history, len(record.history) - 1, peers)
    if verdict is not None and verdict.fires:
        return None
    worth = math.inf if verdict is None or verdict.worth is None else verdict.worth
    worth_at_stop = 0.0 if record.decision is None else record.decision.worth or 0.0
    return worth if has_lost_leader or worth > max(0.0, worth_at_stop) + _MIN_WORTH_INCREASE else None


def rank_resumable_runs(records: list[RunRecord], tracker: PeerTracker) -> list[RunRecord]:
    """Return the cut runs that the policy which cut each would now keep, the most promising first."""
    keys: dict[RunRecord, tuple[float, float]] = {}
    for record in records:
        if record.is_pruned and record.decision is not None:
            worth = reevaluate_stop(decode_sweep_policy(record.policy), record, tracker)
            if worth is not None:
                score = tracker.get_score(record)
                keys[record] = worth, -math.inf if score is None else score.best_score
    return sorted(keys, key=keys.__getitem__, reverse=True)
