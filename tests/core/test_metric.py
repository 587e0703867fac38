import importlib
import inspect
import re

import numpy as np
import pytest
import torch
from sklearn.metrics import get_scorer_names

from cutoff.metric import format_missing_metric, infer_mode, is_accuracy, to_float

MAX_METRICS = ["val_accuracy", "valAcc", "acc1", "metrics/mAP50(B)", "eval_f1", "val/AUROC", "episode_return", "rougeL"]
MIN_METRICS = [
    "val_loss",
    "Loss/valid",
    "dice_loss",
    "eval_wer",
    "multi_logloss",
    "val_mean_absolute_error",
    "top1_err",
]
MAX_METRICS += [
    "mean_io_u",
    "MulticlassF1Score",
    "BinaryAUROC",
    "eval_top1",
    "test_d2_log_loss_score",
    "val_neg_log_loss",
]
MIN_METRICS += ["val_bpb", "val_fpr_at_95_recall", "MatchErrorRate", "eval_top5_error"]
AMBIGUOUS_METRICS = [
    "score",
    "metric",
    "neg_loss",
    "loss_dice",
    "accumulated",
    "",
    "val_dice_distance",
    "val_accuracy_drop",
]
AMBIGUOUS_METRICS += ["one_minus_auc", "loss_scale", "reward_std", "negative_log_likelihood", "cosine_similarity"]
MAX_METRICS += ["val_tpr@fpr", "TPR@FPR=0.01", "validation_1-auc", "top-1-acc", "val_iou_car", "eval_rouge1_fmeasure"]
MIN_METRICS += ["loss_bbox", "error@0.7", "eval_wer_clean", "val/loss/dataloader_idx_1", "fold_1/val_loss"]
AMBIGUOUS_METRICS += ["1-auc", "val/1-ssim", "100 - acc", "1/loss", "-loss", "time_to_accuracy", "reward_variance"]
AMBIGUOUS_METRICS += ["rmse_skill_score", "explained_deviance", "error_detection_rate", "depth_map_absrel"]
TORCHMETRICS_MODULES = (
    "audio classification clustering detection image nominal regression retrieval segmentation shape text"
)


@pytest.mark.parametrize(("names", "mode"), [(MAX_METRICS, "max"), (MIN_METRICS, "min"), (AMBIGUOUS_METRICS, None)])
def test_mode_is_inferred_from_the_name(names, mode):
    assert {name: infer_mode(name) for name in names} == dict.fromkeys(names, mode)


def test_every_scikit_learn_scorer_has_mode_max():
    assert {infer_mode(prefix + name) for name in get_scorer_names() for prefix in ("", "val_")} == {"max"}


def test_inferred_mode_never_contradicts_torchmetrics():
    modules = [importlib.import_module(f"torchmetrics.{name}") for name in TORCHMETRICS_MODULES.split()]
    classes = {
        name: metric_class for module in modules for name, metric_class in inspect.getmembers(module, inspect.isclass)
    }
    directed_classes = {
        name: metric_class
        for name, metric_class in classes.items()
        if getattr(metric_class, "higher_is_better", None) is not None
    }
    inferred_count = 0
    for name, metric_class in directed_classes.items():
        expected_mode = "max" if metric_class.higher_is_better else "min"
        snake_case = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
        assert {infer_mode(name), infer_mode(f"val_{snake_case}")} <= {expected_mode, None}, name
        inferred_count += infer_mode(name) == expected_mode
    assert inferred_count > 0.7 * len(directed_classes) > 70


def test_accuracy_is_detected_from_the_name():
    assert [name for name in MAX_METRICS + MIN_METRICS + AMBIGUOUS_METRICS if is_accuracy(name)] == [
        *MAX_METRICS[:3],
        "top-1-acc",
    ]


def test_scalar_of_any_type_converts_to_float():
    scalars = [0.5, np.float32(0.5), np.array([[0.5]]), [0.5], torch.tensor(0.5, requires_grad=True)]
    assert [(type(number), number) for number in map(to_float, scalars)] == [(float, 0.5)] * 5


@pytest.mark.parametrize("vector", [[0.1, 0.2], np.zeros(3), torch.zeros(2, 2)])
def test_vectors_are_rejected(vector):
    with pytest.raises(ValueError, match="'f1' is a vector"):
        to_float(vector, "f1")


def test_missing_metric_message_suggests_similar_names():
    assert "Did you mean 'val_loss'?" in format_missing_metric("value_loss", ["loss", "val_loss"])
    assert "'acc/0' or 'acc/1'" in format_missing_metric("acc", ["acc/1", "acc/0"])
