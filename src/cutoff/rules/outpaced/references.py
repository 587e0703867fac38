"""The digest of a sweep whose runs end by their own early stopping: its complete runs, in the order of their scores."""

from bisect import bisect_left, insort

from cutoff.rules.outpaced.convergence import (
    REFERENCE_COUNT,
    CurveProfile,
    Reference,
    create_profile,
    create_reference,
    find_learning_rate,
)
from cutoff.rules.peers import Peer


class ReferenceDigest:
    def __init__(self, span: float) -> None:
        self.peers: dict[str, Peer] = {}
        self.running_count = 0
        self._ranking: list[tuple[float, float, int, str]] = []
        self._references: dict[str, Reference] = {}

    @property
    def complete_count(self) -> int:
        return len(self._ranking)

    def update_peer(self, run_id: str, peer: Peer | None) -> None:
        self._references.pop(run_id, None)
        if previous := self.peers.pop(run_id, None):
            self.running_count -= previous.running
            if previous.complete:
                del self._ranking[bisect_left(self._ranking, _get_rank_key(run_id, previous))]
        if peer is not None:
            self.peers[run_id] = peer
            self.running_count += peer.running
            if peer.complete:
                insort(self._ranking, _get_rank_key(run_id, peer))

    def list_references(self) -> list[Reference]:
        """Return the best complete runs, best first."""
        self._references = {
            run_id: self._references.get(run_id) or create_reference(self.get_profile(run_id))
            for *_, run_id in self._ranking[:REFERENCE_COUNT]
        }
        return list(self._references.values())

    def get_profile(self, run_id: str) -> CurveProfile:
        if run_id in self._references:
            return self._references[run_id].profile
        peer = self.peers[run_id]
        return create_profile(peer.epochs, peer.scores, find_learning_rate(peer.params))


def _get_rank_key(run_id: str, peer: Peer) -> tuple[float, float, int, str]:
    return -peer.best, -float(peer.epochs[-1]), peer.sequence, run_id
