"""Every run of every scenario stops at the recorded epoch, for the recorded reason."""

import json

import pytest
from support.scenarios import GOLDEN_FILE, list_cases, record_case

CASES = list_cases()
EXPECTED = json.loads(GOLDEN_FILE.read_text())


@pytest.mark.parametrize("name", CASES)
def test_decisions_match_the_golden_file(name):
    assert record_case(CASES[name]) == EXPECTED[name]
