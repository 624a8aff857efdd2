"""What is read of a model's reply. The Go client is tested with the same vectors."""

import enum
import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace as Object

import pytest

from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.content.reply import intended_in, read_reply

VECTORS = json.loads(Path(__file__).with_name("intended.json").read_text())
LINE = "INTENDED: a sweep"


class Role(enum.StrEnum):
    ASSISTANT = "assistant"


@dataclass(slots=True)
class Message:
    content: object
    role: object = Role.ASSISTANT
    tool_calls: list = field(default_factory=list)
    id: str = "1"


@pytest.mark.parametrize(("text", "reason"), VECTORS)
def test_the_answer_as_models_write_it(text, reason):
    assert intended_in(text) == reason


@pytest.mark.parametrize(
    "response",
    [
        LINE,
        {"content": LINE},
        Message(LINE),
        Object(choices=[Object(message=Message(LINE))]),
        [{"type": "thinking", "thinking": "INTENDED: no"}, {"type": "text", "text": LINE}],
        Object(type="message", role="assistant", content=(Object(type="text", text="Yes."), Object(text=LINE))),
        Object(output=[Message([{"type": "output_text", "text": LINE}])], text=Object(format="text")),
        Object(type="ai", content=["Yes.", LINE]),
        Object(parts=[Object(part_kind="thinking", content="INTENDED: no"), Object(part_kind="text", content=LINE)]),
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "INTENDED: no", "thought": True}, LINE]}}]},
        {"output": {"message": {"role": "assistant", "content": [{"text": LINE}]}}},
    ],
)
def test_the_answer_is_found_in_whatever_holds_the_reply(response):
    assert read_reply(response).intended == read_reply(copy_of(response)).intended == "a sweep"


@pytest.mark.parametrize(
    "response",
    [
        Message(None, tool_calls=[{"function": {"arguments": LINE}}]),
        [{"type": "tool_use", "input": {"content": LINE}}],
        [{"type": "web_search_tool_result", "content": [{"type": "text", "text": LINE}]}],
        [Message(LINE, role="tool"), Message(LINE, role="user"), Object(type="human", content=LINE)],
        [Object(tool_use_id="1", content=LINE), {"tool": "cat", "output": LINE}],
        Object(parts=[Object(part_kind="builtin-tool-return", content=LINE)]),
        {"name": "write", "arguments": {"text": LINE}},
        iter([LINE]),
        7,
    ],
)
def test_calls_results_and_other_speakers_give_no_answer(response):
    assert read_reply(response).intended is None


def test_a_long_reply_is_read_whole_and_copied_in_part():
    filler = "".join(f"Line {number} is here.\n" for number in range(5000))
    for shape in (str, Message):
        reply = read_reply(shape(f"{filler}{LINE}\n{filler}"))
        assert (reply.intended, len(reply.value) < 40_000) == ("a sweep", True)
        assert read_reply(shape(f"{filler}```\n{filler}{LINE}\n```")).intended is None


def test_a_message_is_known_by_its_words_and_anything_else_by_all_of_it():
    assert read_reply(Message("Done.", id="1")) == read_reply(Message("Done.", id="2")) == read_reply("Done.")
    assert read_reply({"message": "Done.", "item": 1}) != read_reply({"message": "Done.", "item": 2})
    assert read_reply(Message(None, tool_calls=[1])) != read_reply(Message(None, tool_calls=[2]))


def test_reading_runs_none_of_the_values_code_and_ends():
    class Lazy:
        def __getattribute__(self, name):
            pytest.fail(name)

    ring = {"role": "assistant"}
    ring["content"] = [ring] * 5000
    assert read_reply([Lazy(), Message(Lazy(), role=Lazy()), ring]).intended is None
