"""The vectors that the Go client is held to as well, and what a list of examples cannot show."""

import json
import random
import string
from pathlib import Path
from urllib.parse import quote

import pytest

from halfhalt_protocol.content.preview import Masking, mask_label, mask_secrets, preview
from halfhalt_protocol.content.secrets import secrets_among


def read_vectors():
    text = Path(__file__).with_name("secrets.json").read_text("utf-8")
    for mark, value in json.loads(text)["fill"].items():
        text = text.replace(mark, value)
    return json.loads(text)


VECTORS = read_vectors()


def leaks(shown):
    return "FAKE" in shown or "fake" in shown


@pytest.mark.parametrize("text", VECTORS["hidden"])
def test_a_secret_is_hidden_however_it_is_wrapped(text):
    for value in (text, {"command": text}, {"body": json.dumps({"text": text})}, quote(text)):
        shown = preview(value, 1000)
        assert not leaks(shown) and "***" in shown


@pytest.mark.parametrize("text", VECTORS["hidden"])
def test_the_previews_edge_shows_no_part_of_a_secret(text):
    for limit in range(1, len(text) + 2):
        assert not leaks(preview(text, limit))


@pytest.mark.parametrize("text", VECTORS["kept"])
def test_a_look_alike_is_kept(text):
    assert mask_secrets(text) == text
    assert "***" not in preview({"command": text}, 1000)


@pytest.mark.parametrize("case", VECTORS["exact"], ids=lambda case: case["text"])
def test_only_the_secret_goes(case):
    assert preview(case["text"], 1000, Masking(secrets_among(case.get("environment", {})))) == case["shown"]


@pytest.mark.parametrize("case", VECTORS["labels"], ids=lambda case: case["name"])
def test_a_label_keeps_an_id_and_loses_a_secret(case):
    assert mask_label(case["name"], case["text"]) == case["shown"]


@pytest.mark.parametrize("extra", ["", "+/", "-_"])
def test_nearly_every_random_token_is_hidden(extra):
    chance = random.Random(1)
    tokens = ["".join(chance.choices(string.ascii_letters + string.digits + extra, k=40)) for _ in range(500)]
    assert sum(len(mask_secrets(token)) > 20 for token in tokens) <= 5


@pytest.mark.parametrize(
    "unit", ["key=", "key=[", "key=a,", "key", "://a:", "curl ", "eyJaaaaa", "aB1-", "%25", "name:token ", "echo sudo "]
)
def test_no_text_takes_more_than_linear_time(unit):
    """At this length a quadratic rule takes many minutes, and so runs into the suite's timeout."""
    assert not leaks(mask_secrets(unit * (60_000 // len(unit)) + "\n\"']\nghp_FAKE0fake0FAKE0fake0"))


def test_the_users_function_is_never_shown_half_of_what_it_looks_for():
    masking = Masking(own=lambda text: text.replace("x" * 50, "").replace("Ada Lovelace", "someone"))
    for length in range(100, 700):
        assert "Ada" not in preview("x" * length + " Ada Lovelace, and more" * 30, 160, masking)
