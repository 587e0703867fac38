"""The other runs of a sweep as a rule sees them: an immutable snapshot, which never changes and causes no I/O."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from cutoff.curve import FloatArray


class Peer(NamedTuple):
    """Another run, with the scores that may set a threshold. `horizon` is the epoch at which it is expected to end."""

    epochs: FloatArray
    scores: FloatArray
    best: float
    horizon: float
    params: Mapping[str, Any]
    running: bool
    complete: bool
    sequence: int  # The order in which the runs joined.


class Baseline(NamedTuple):
    """The `score` to beat, and the id, stored name and label of its run. The other fields apply to repeats.

    Attributes:
        deficit: How far the configuration trails the leading one, summed over the repeats that both have completed.
        std_error: The standard deviation of that sum between two configurations with equal means.
        next_std_error: The same once the judged repeat is complete too.
        has_pruned_repeat: Another repeat of the configuration has been cut.
        shared_repeat_count: The number of repeats in `deficit`, or None for a run that is not a repeat.
    """

    score: float
    run_id: str
    name: str
    label: str
    deficit: float = 0.0
    std_error: float = 0.0
    next_std_error: float = 0.0
    has_pruned_repeat: bool = False
    shared_repeat_count: int | None = None


class Digest(Protocol):
    """A rule's own summary of the peers. It is updated incrementally, so that a comparison need not read them all."""

    def __init__(self, span: float) -> None: ...

    def update_peer(self, run_id: str, peer: Peer | None) -> None:
        """Add or replace a peer, or with None remove it."""


@dataclass(frozen=True)
class FrozenPeers:
    """While any of these is alive, `PeerCache` copies the mapping instead of changing it."""

    _by_id: Mapping[str, Peer]

    def get_peer(self, run_id: str) -> Peer | None:
        return self._by_id.get(run_id)

    def list_run_ids(self) -> list[str]:
        return sorted(self._by_id, key=lambda run_id: self._by_id[run_id].sequence)


class PeerSnapshot(NamedTuple):
    """The sweep at one comparison. `params` and `horizon` belong to the judged run.

    `early_stopping_patience` is in epochs, and is None unless runs end by their own early stopping. If they do,
    `horizon` only spaces the comparisons: the run may go far beyond it.
    """

    params: Mapping[str, Any]
    horizon: float
    baseline: Baseline | None
    runs: FrozenPeers  # It can include the judged run, whose id then is `hidden_id`.
    hidden_id: str | None
    max_horizon: float
    cache: PeerCache
    early_stopping_patience: float | None = None

    def bar(self) -> Baseline | None:
        """Return the baseline, or None if the run is exempt from comparison."""
        return self.baseline

    def rivals(self) -> list[Peer]:
        """Return the other runs, in the order in which they joined."""
        return [peer for run_id in self.runs.list_run_ids() if (peer := self.get_peer(run_id))]

    def get_peer(self, run_id: str) -> Peer | None:
        peer = None if run_id == self.hidden_id else self.runs.get_peer(run_id)
        return peer._replace(horizon=self.max_horizon) if peer and peer.horizon > self.max_horizon else peer

    def get_digest[Kind: Digest](self, kind: type[Kind], span: float) -> Kind:
        """Return `kind(span)`, updated with the peers of this snapshot."""
        digest: Kind = self.cache.get_digest(kind, span, self)
        return digest


@dataclass
class _CachedDigest:
    digest: Any
    dirty_ids: dict[str, None]
    included_ids: set[str] = field(default_factory=set)

    def sync_peers(self, snapshot: PeerSnapshot) -> None:
        hidden_id = snapshot.hidden_id
        if hidden_id is not None and hidden_id in self.included_ids:
            self.dirty_ids[hidden_id] = None
        for run_id in self.dirty_ids:
            if peer := snapshot.get_peer(run_id):
                self.included_ids.add(run_id)
                self.digest.update_peer(run_id, peer)
            elif run_id in self.included_ids:
                self.included_ids.remove(run_id)
                self.digest.update_peer(run_id, None)
        self.dirty_ids = {hidden_id: None} if hidden_id is not None and snapshot.runs.get_peer(hidden_id) else {}


class PeerCache:
    """The current peers, copied on write so that no snapshot changes, and the memoized digests of them."""

    def __init__(self) -> None:
        self._runs: dict[str, Peer] = {}
        self._frozen_ref: Callable[[], FrozenPeers | None] = lambda: None
        self._digests: dict[tuple[type, float], _CachedDigest] = {}
        self._max_horizon = 0.0

    def set_peer(self, run_id: str, peer: Peer | None) -> None:
        if self._frozen_ref() is not None:
            self._runs = self._runs.copy()
            self._frozen_ref = lambda: None
        if peer is None:
            self._runs.pop(run_id, None)
        else:
            peer.epochs.flags.writeable = peer.scores.flags.writeable = False
            self._runs[run_id] = peer
        for cached in self._digests.values():
            cached.dirty_ids[run_id] = None

    def freeze_runs(self) -> FrozenPeers:
        frozen = self._frozen_ref() or FrozenPeers(self._runs)
        self._frozen_ref = weakref.ref(frozen)
        return frozen

    def get_digest(self, kind: type[Digest], span: float, snapshot: PeerSnapshot) -> Any:
        digests = self._digests if snapshot.runs is self._frozen_ref() else {}  # An outdated snapshot gets its own.
        if digests is self._digests and snapshot.max_horizon != self._max_horizon:
            self._max_horizon = snapshot.max_horizon
            digests.clear()
        cached = digests.get((kind, span))
        if cached is None:
            cached = digests[kind, span] = _CachedDigest(kind(span), dict.fromkeys(snapshot.runs.list_run_ids()))
        if cached.dirty_ids or snapshot.hidden_id in cached.included_ids:
            cached.sync_peers(snapshot)
        return cached.digest
