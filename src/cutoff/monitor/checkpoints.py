"""Which of the checkpoints that a framework has saved holds the best weights."""

import math
import os

from cutoff.curve import Curve, get_sign


def select_checkpoint(
    epochs_by_path: dict[str, float], curve: Curve, mode: str, best_epoch: float | None
) -> str | None:
    """Return the path that was written at `best_epoch`, or else at the best epoch that has one.

    Frameworks delete old checkpoints, so only existing files count. A remote path cannot be checked, so the latest
    remote one counts. A checkpoint between evaluations ranks below any that was evaluated.
    """
    scores = dict(zip(curve.epochs.tolist(), (get_sign(mode) * curve.values).tolist(), strict=True))

    def get_rank_key(path: str) -> tuple[bool, float, float]:
        epoch = epochs_by_path[path]
        score = scores.get(epoch, math.nan)
        return (epoch == best_epoch, score, -epoch) if math.isfinite(score) else (False, -math.inf, epoch)

    existing = (path for path in sorted(epochs_by_path, key=get_rank_key, reverse=True) if os.path.exists(path))
    latest_remote = max(
        (path for path in epochs_by_path if "://" in path), key=epochs_by_path.__getitem__, default=None
    )
    return next(existing, latest_remote)
