"""Inference: a metric's direction and kind, from its name. Also the conversion of its values.

A wrong direction would cut the best run, while a refusal costs the user one `mode=`. So a name gives a direction only
if it holds words of one direction, nothing that could invert them, and nothing unknown after them: the last words of a
name say what it measures, as in `error_detection_rate`.
"""

import difflib
import functools
import math
import re
from collections.abc import Iterable
from typing import Any, Literal

from cutoff.errors import MetricError, MissingParameterError
from cutoff.validation import validate_choice

type Mode = Literal["max", "min"]

MODES: tuple[Mode, ...] = ("max", "min")


def _compile_phrases(phrases: str) -> re.Pattern[str]:
    """Match any of the comma-separated phrases as whole words, perhaps with a number attached, as in `acc1`."""
    choices = "|".join(phrase.strip() for phrase in phrases.split(","))
    return re.compile(rf"\b({choices})\d*\b")


_ACCURACY = _compile_phrases("acc, accuracy")
_HIGHER = _compile_phrases(
    """acc, accuracy, auc, auroc, aucpr, auprc, f1, f ?beta, r2, precision, recall, sensitivity, specificity, iou,
    io u, miou, dice, jaccard, map, ndcg, dcg, mrr, hit rate, bleu, sacrebleu, chrf, rouge, rougel, rougelsum, meteor,
    bert ?score, clip ?score, rewards?, return, psnr, ssim, snr, sdr, signal (noise|distortion) ratio,
    structural similarity, mcc, matthews, kappa, pearsonr?, spearmanr?, kendall, concordance, match,
    explained variance, mutual info, (rand|completeness|homogeneity|v measure|harabasz) score, fowlkes mallows,
    panoptic quality, tpr, tnr, predictive value, positive likelihood ratio, true (positives|negatives)"""
)
_LOWER = _compile_phrases(
    """loss, logloss, mlogloss, error, err, merror, mse, rmse, msle, rmsle, mae, mape, smape, l1, l2, huber, hinge,
    log ?cosh, cross ?entropy, poisson, nll, nloglik, deviance, divergence, kld, perplexity, ppl, bpc, bpb, wer, cer,
    eer, fid, brier, cost, fun, fpr, fnr, fall ?out, false (positives|negatives), edit rate,
    (hamming|edit|hausdorff|minkowski|inception) distance"""
)
# These give no direction beside another word: `top1` is an accuracy, but `top1_err` is not.
_HIGHER_ALONE = _compile_phrases("top ?[0-9]+")
_INVERTING = _compile_phrases(
    """neg, negative(?! predictive), minus, inv, inverse, complement, drop, gap, diff, difference, delta, gain, change,
    reduction, improvement, degradation, deficit, penalty, regret, std, stdev, var, scale, miss, missed,
    skill, explained(?! variance), to, until, vs, over, lost, saved, savings?, avoided, decrease, increase,
    (?<!explained )variance, stderr, width, margin, time, latency, free"""
)
# `1-auc`, `100 - acc`, `1/loss` and `-loss`. XGBoost's `validation_1-auc` is the AUC of a second set.
_ARITHMETIC = re.compile(r"(?<![a-z0-9.])(?<!validation_)(?<!top[-_ ])(1|1\.0|100) *[-\u2212]|^1 */|(^|[/(]) *-", re.I)
# These words can follow a metric without changing what it measures.
_QUALIFIERS = _compile_phrases(
    """val, valid, validation, dev, test, eval, holdout, train, training, epoch, step, batch, best, final, last, ema,
    mean, avg, average, averaged, median, min, max, total, sum, all, overall, macro, micro, weighted, samples, binary,
    per, class, classes, classwise, ovr, ovo, top, k, n, score, rate, ratio, index, metric, value, norm, percent, pct,
    coef, coeff, coefficient, corr, corrcoef, correlation, tau, rho, fmeasure, measure, roc, pr, lsum, [a-z], [0-9]+"""
)
# These are so unambiguous that any word after them names a part or a data set, as in `loss_bbox` and `acc_cifar`.
_TAKES_ANY_QUALIFIER = _compile_phrases(
    "loss, acc, accuracy, auc, f1, r2, iou, miou, dice, bleu, psnr, mse, rmse, mae, wer, cer, ppl, perplexity"
)
# The last words say what these are, whatever comes before: `dice_loss`, `match_error_rate`.
_ENDS_LOWER = re.compile(r"\b(loss|error rate)$")
# scikit-learn's scorers that are built on a loss, and rise.
_SCORER = re.compile(r"\bd2 .* score\b|\bneg (.* (error|deviance)|log loss|brier score|negative likelihood ratio)$")
_UNBOUNDED = _compile_phrases("rewards?, return, bleu, sacrebleu, chrf, psnr, snr, sdr")
_TRAINING = _compile_phrases("train, training, trn")
_HELD_OUT = _compile_phrases("val, valid, validation, dev, test, holdout")


def _split_name(name: str) -> tuple[str, str]:
    """Split a name at punctuation, and again at capitals, so that `mAP50` and `BinaryAUROC` both give a known word."""
    at_capitals = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return _normalize_name(name), _normalize_name(at_capitals)


def _normalize_name(name: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", name.lower()))


def _matches_any(pattern: re.Pattern[str], spellings: Iterable[str]) -> bool:
    return any(pattern.search(spelling) for spelling in spellings)


def _ends_with_metric(part: str) -> bool:
    """Tell whether only qualifiers follow the metric in a part of a name, such as `val` or `auc` in `val/auc`."""
    for spelling in (spelling.partition(" at ")[0] for spelling in _split_name(part)):
        ends = [match.end() for pattern in (_HIGHER, _LOWER, _HIGHER_ALONE) for match in pattern.finditer(spelling)]
        if _TAKES_ANY_QUALIFIER.search(spelling) or (ends and not _QUALIFIERS.sub("", spelling[max(ends) :]).strip()):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def infer_mode(name: str) -> Mode | None:
    """Return the direction that a metric's name implies, or None where it is ambiguous."""
    if _ARITHMETIC.search(name):
        return None
    name = name.replace("@", " at ")
    at_punctuation, at_capitals = _split_name(name)
    if " at " in at_capitals:
        at_punctuation = at_capitals
    # What follows "at" is a condition, as in `fpr_at_95_recall`.
    spellings = [spelling.partition(" at ")[0] for spelling in (at_punctuation, at_capitals)]
    if _matches_any(_SCORER, spellings):
        return "max"
    if _matches_any(_INVERTING, spellings):
        return None
    if _matches_any(_ENDS_LOWER, spellings):
        return "min"
    if not any(map(_ends_with_metric, re.split("[/:]", name))):
        return None
    higher = _matches_any(_HIGHER, spellings)
    lower = _matches_any(_LOWER, spellings)
    if higher:
        return None if lower or "distance" in at_capitals else "max"
    if lower:
        return "min"
    return "max" if _matches_any(_HIGHER_ALONE, spellings) else None


def resolve_mode(mode: str | None, monitor: str | None) -> Mode:
    """Return the given direction, or else the one that the metric's name implies."""
    if mode is None or mode == "auto":
        inferred = infer_mode(monitor or "")
        if inferred is not None:
            return inferred
        subject = repr(monitor) if monitor else "the metric"
        raise MissingParameterError(
            f"Cannot tell whether {subject} should rise or fall", "mode", 'pass mode="max" or mode="min"'
        )
    return validate_choice("mode", mode, MODES)


def has_name_conflict(first: str | None, second: str | None) -> bool:
    """Tell whether two metrics' names conflict. An unnamed metric agrees with any."""
    return first is not None and second is not None and first != second


def validate_same_metric(
    directory: object, tracked_mode: Mode, tracked: str | None, mode: str | None, monitor: str | None
) -> None:
    """Raise unless `mode` and `monitor`, as far as they are given, are what a sweep tracks. `directory` may be None."""
    implied = None if tracked else infer_mode(monitor or "")
    requested_mode = resolve_mode(mode or implied or tracked_mode, monitor)
    if requested_mode != tracked_mode or has_name_conflict(monitor, tracked):
        location = "" if directory is None else f" in {directory}"
        unit = "sweep" if directory is None else "directory"
        tracked_name = repr(tracked) if tracked else "a metric"
        requested_name = repr(monitor) if monitor else "one"
        raise MetricError(
            f"The sweep{location} tracks {tracked_name} with mode {tracked_mode!r}, "
            f"not {requested_name} with mode {requested_mode!r}: "
            f"use one {unit} for each metric."
        )


def is_accuracy(name: str | None) -> bool:
    """Tell whether a metric's name says that it is an accuracy."""
    return name is not None and infer_mode(name) == "max" and _matches_any(_ACCURACY, _split_name(name))


def is_unbounded(name: str | None) -> bool:
    """Tell whether a metric's name says that 1 and 100 are ordinary values of it, and not perfect scores."""
    return name is not None and _matches_any(_UNBOUNDED, _split_name(name))


@functools.lru_cache(maxsize=1024)
def is_training_metric(name: str) -> bool:
    """Tell whether the name of a metric or a data set says that it is about the training data."""
    return _matches_any(_TRAINING, _split_name(name))


def select_default_metric(names: Iterable[str], mode: str | None) -> str:
    """Return the metric to monitor when the user named none: the one accuracy, else the overall loss.

    Metrics of the training data count only where there is no other, and with a `mode` only those of that direction.
    """
    names = list(names)
    held_out = [name for name in names if not is_training_metric(name)]
    if not any(map(infer_mode, held_out)) and not any(_matches_any(_HELD_OUT, _split_name(name)) for name in held_out):
        held_out = names
    usable = [name for name in held_out if infer_mode(name) is not None and mode in (None, infer_mode(name))]
    words = {name: re.findall("[a-z]+", name.lower()) for name in usable}
    accuracies = [name for name in usable if is_accuracy(name) and "top" not in words[name]]
    losses = [name for name in usable if "loss" in words[name]]
    fewest_words = min((len(words[name]) for name in losses), default=0)
    overall_losses = [name for name in losses if len(words[name]) == fewest_words]
    for candidates in (accuracies, overall_losses, usable):
        if len(candidates) == 1:
            return candidates[0]
    logged = ", ".join(map(repr, sorted(names))) or "none"
    raise MissingParameterError("Cannot tell which metric to monitor", "monitor", f"pass monitor. Available: {logged}")


def to_float(value: Any, name: str | None = None) -> float:
    """Return a metric's value, which may be a one-element array or tensor, as a float."""
    subject = repr(name) if name else "The metric"
    shape = (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))
    if math.prod(shape) != 1:
        raise MetricError(f"{subject} is a vector of shape {shape}: monitor one number, such as its mean.")
    for _ in shape:
        value = value[0]
    if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
        raise TypeError(f"{subject} must be a number, or None where it was not evaluated, got {value!r}.")
    return float(value.item() if hasattr(value, "item") else value)


def format_missing_metric(monitor: str, available: Iterable[str]) -> str:
    """Say that `monitor` was not logged, what was, and which of those was probably meant."""
    keys = sorted(map(str, available))
    likely = [key for key in keys if key.startswith(f"{monitor}/")] or difflib.get_close_matches(monitor, keys, 1, 0.5)
    hint = f" Did you mean {' or '.join(map(repr, likely))}?" if likely else ""
    return f"The metric {monitor!r} was not logged.{hint} Available: {', '.join(map(repr, keys)) or 'none'}."
