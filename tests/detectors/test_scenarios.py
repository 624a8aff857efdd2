"""The scenarios get the verdicts that their labels expect, also when tools and arguments have meaningless names."""

import pytest

from tests.support import scenarios

MISSED = {"reasoning-counts-for-ever"}


@pytest.fixture(scope="module")
def loaded():
    return scenarios.load()


def test_every_scenario_is_right_but_those_known_to_be_missed(loaded):
    assert {one.id: one.verdict() for one in loaded if not one.holds() and one.id not in MISSED} == {}


def test_names_never_decide_a_stop(loaded):
    assert {one.id: one.verdict(renamed=True) for one in loaded if not one.holds(renamed=True)} == {}


def test_no_healthy_scenario_is_among_the_missed(loaded):
    assert all(one.onset is not None for one in loaded if one.id in MISSED)
