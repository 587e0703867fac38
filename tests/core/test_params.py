import argparse
import dataclasses
import enum
import functools
import json
import pathlib

import numpy as np
import pytest
from support.sweeps import clear_store_cache

from cutoff import Sweep
from cutoff.params import sanitize_params


class Schedule:
    pass


@dataclasses.dataclass
class Optimizer:
    rate: float = 0.1
    api_key: str = "SENTINEL"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"v", "k", "q"}, ["k", "q", "v"]),
        (functools.partial(np.clip, a_min=0), {"function": "clip", "args": [], "a_min": 0}),
        (np.float32, "float32"),
        ({np.int64(0): np.float32(0.5)}, {"0": 0.5}),
        (np.arange(2), [0, 1]),
        (np.zeros((200, 200)), "ndarray(200, 200)"),
        (float("nan"), "nan"),
        (enum.Enum("Kind", {"A": "a"}).A, "a"),
        (pathlib.PurePosixPath("a/b"), "a/b"),
        (Optimizer(), {"rate": 0.1}),
        (argparse.Namespace(depth=3), {"depth": 3}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_become_json_serializable(value, expected):
    assert json.loads(json.dumps(sanitize_params({"x": value}))) == sanitize_params({"x": value}) == {"x": expected}


def test_objects_and_cycles_are_sanitized_deterministically():
    cyclic_list = []
    cyclic_list.append(cyclic_list)
    first = Schedule()
    second = Schedule()
    assert sanitize_params({"x": first, "y": cyclic_list}) == sanitize_params({"x": second, "y": cyclic_list})


@pytest.mark.parametrize(
    "params",
    [
        {"hf_token": "SENTINEL"},
        {"WANDB_API_KEY": "SENTINEL"},
        {"hubToken": "SENTINEL"},
        {"db": {"password": "SENTINEL"}},
        {"aws_secret_access_key": "SENTINEL"},
        {"storage": "postgresql://me:SENTINEL@localhost/db"},
        {"data": "https://example.org/x?token=SENTINEL&a=1"},
        {"note": "hf_" + "SENTINEL" * 4},
        {"argv": ["--token", "SENTINEL", "--api-key=SENTINEL"]},
        {"headers": [("Authorization", "SENTINEL")]},
        {"optimizer": Optimizer()},
    ],
    ids=lambda params: next(iter(params)),
)
def test_secrets_are_never_stored_or_printed(params, tmp_path):
    sweep = Sweep(tmp_path, mode="max", max_epochs=2, verbose=False)
    sweep.run("a", params=params | {"lr": 1}).report(1, 0.5)
    clear_store_cache()
    with pytest.raises(ValueError, match="other params") as error:
        sweep.run("a", params=params | {"lr": 2})
    assert "SENTINEL" not in f"{error.value} {sweep.runs} {[path.read_text() for path in tmp_path.iterdir()]}"


def test_tokenizer_params_are_not_treated_as_secrets():
    params = {"max_tokens": 9, "pad_token": "<p>", "pad_token_id": 0, "tokenizer": "bpe", "n_token": 8, "author": "x"}
    assert sanitize_params(params) == params


def test_user_params_override_captured_params_and_only_they_conflict():
    sweep = Sweep(mode="max", max_epochs=5)
    sweep.run("a", params={"lr": 1}, captured={"lr": 2, "size": 10}).report(1, 0.5)
    sweep.run("a", params={"lr": 1}, captured={"size": 11}).report(2, 0.6)
    assert sweep.best.params == {"lr": 1, "size": 11}
