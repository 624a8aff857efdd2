"""Invented runs, model-written and model-labelled, each after a public bug report or a pattern in real runs."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from halfhalt_processor.cli import main

PATH = Path(__file__).parent / "data" / "scenarios.jsonl"
SCENARIOS = {run["id"]: run for run in map(json.loads, PATH.read_text("utf-8").splitlines())}
ACT_WITHIN, CANCEL_WITHIN = 20, 40


@pytest.fixture(scope="module")
def commands():
    result = CliRunner().invoke(main, ["replay", "--json", str(PATH)], catch_exceptions=False)
    return {row["id"]: row["commands"] for row in map(json.loads, result.stdout.splitlines())}


def expecting(outcome):
    return pytest.mark.parametrize("id", [id for id, run in SCENARIOS.items() if run["expect"] == outcome])


@expecting("quiet")
def test_work_gets_no_command(id, commands):
    assert commands[id] == []


@expecting("no_cancel")
def test_doubtful_work_is_neither_blocked_nor_cancelled(id, commands):
    assert {command["action"] for command in commands[id]} <= {"nudge"}


@expecting("caught")
def test_a_loop_is_warned_and_then_cancelled_in_time(id, commands):
    onset, first, last = SCENARIOS[id]["onset"], commands[id][0], commands[id][-1]
    assert first["action"] != "cancel"
    assert onset <= first["call"] < onset + ACT_WITHIN
    assert last["action"] == "cancel"
    assert last["call"] < onset + CANCEL_WITHIN
