import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_protocol import subjects
from halfhalt_protocol.errors import ProtocolError
from tests.protocol import golden


@pytest.mark.parametrize("vector", golden.load("subjects.json"), ids=lambda vector: vector["subject"])
def test_vectors(vector):
    assert subjects.events(vector["namespace"], vector["root_execution_id"]) == vector["subject"]
    assert subjects.partition_of(vector["root_execution_id"]) == vector["subject"].split(".")[2]


def test_the_hash_is_xxh3():
    assert subjects.hash_id("") == "2d06800538d394c2"  # from the algorithm's own test vectors


def test_fixed_subjects():
    assert subjects.process_events("team-a", "7") == "halfhalt.events.7.team-a.process"
    assert subjects.commands("team-a", "e1") == "halfhalt.commands.team-a.e1"
    assert subjects.control("cancel") == "halfhalt.control.cancel"
    assert subjects.internal("7") == "halfhalt.events.7._log.entry"
    assert subjects.internal(subjects.FLEET) == "halfhalt.control._log.entry"
    assert subjects.audit("fleet", None, None) == "halfhalt.audit.fleet._._"
    assert subjects.audit("7", "team-a", "x") == f"halfhalt.audit.7.team-a.{subjects.hash_id('x')}"


@given(st.text(st.characters()))
def test_any_id_gives_a_plain_subject(root_id):
    assert re.fullmatch(r"halfhalt\.events\.([0-9a-f])\.default\.\1[0-9a-f]{15}", subjects.events("default", root_id))


@pytest.mark.parametrize("namespace", ["", "a.b", "*", ">", "a b", "a\n", "_log", "-a", "é", "\u0663", "a" * 65])
def test_a_bad_namespace_is_refused(namespace):
    with pytest.raises(ProtocolError, match="letters, digits"):
        subjects.check_namespace(namespace)


@pytest.mark.parametrize("namespace", ["a", "7", "Team_a-2", "a" * 64])
def test_a_good_namespace_passes(namespace):
    assert subjects.check_namespace(namespace) == namespace


def test_ids_that_differ_in_a_lone_surrogate_have_different_hashes():
    assert len({subjects.hash_id(id) for id in ("a\ud800", "a\ud801", "a?", "a\\ud800", "a\ufffd")}) == 5
