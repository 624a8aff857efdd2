import pytest

from halfhalt_processor.replay.formats.speakers import persons_words
from tests.support.speakers import NO_PERSON, PERSON, REPLY


@pytest.mark.parametrize("name", NO_PERSON)
def test_a_harness_is_no_person(name):
    assert persons_words(NO_PERSON[name], REPLY) == ""


@pytest.mark.parametrize("name", PERSON)
def test_a_person_keeps_their_words(name):
    assert persons_words(PERSON[name], REPLY) == PERSON[name].rpartition("</system-reminder>\n")[2]
