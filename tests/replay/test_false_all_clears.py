"""A loop is found however it was recorded, and a recording that cannot be judged is never called good."""

import gzip
import json
import os
import random
import uuid

import pytest

from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_output
from tests.replay import samples
from tests.replay.samples import EPOCH, LOOP, WORK, calls_of, chat, outline, run, span
from tests.replay.test_formats import commands

CHANCE = random.Random(0)
GOOD = run(WORK, "good")


def fresh():
    return str(uuid.UUID(int=CHANCE.getrandbits(128)))


def tool_message(id, result):
    return {"content": result, "type": "tool", "name": "lookup", "id": fresh(), "tool_call_id": id, "status": "success"}


def openllmetry(id, args, result):
    metadata = {"langgraph_step": CHANCE.randrange(99), "checkpoint_ns": f"tools:{fresh()}"}
    given = {"input_str": str(args), "tags": [], "metadata": metadata, "inputs": args, "kwargs": {"tool_call_id": id}}
    message = {"lc": 1, "type": "constructor", "id": ["langchain", "ToolMessage"], "kwargs": tool_message(id, result)}
    return given, {"output": message, "kwargs": {"tags": ["seq:step:1"]}}


ENVELOPES = {
    "OpenLLMetry": openllmetry,
    "OpenInference": lambda id, args, result: (args, {"type": "tool", "data": tool_message(id, result)}),
    "a whole call": lambda id, args, result: (
        {"name": "lookup", "args": args, "id": id, "type": "tool_call"},
        tool_message(id, result),
    ),
    "a function response": lambda id, args, result: (args, {"id": id, "name": "lookup", "response": result}),
    "a tool use": lambda id, args, result: (
        {"toolUseId": id, "name": "lookup", "input": args},
        {"toolUseId": id, "status": "success", "content": [{"text": result}]},
    ),
    "GenAI parts": lambda id, args, result: (
        [{"role": "tool", "parts": [{"type": "tool_call", "id": id, "name": "lookup", "arguments": args}]}],
        {"type": "tool_call_response", "id": id, "response": result},
    ),
}


def tool_spans(contents):
    attributes = (
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "lookup",
            "gen_ai.tool.call.arguments": json.dumps(args),
            "gen_ai.tool.call.result": json.dumps(result),
        }
        for args, result in contents
    )
    return [span(f"c{n}", None, n, n + 0.5, one) for n, one in enumerate(attributes)]


@pytest.mark.parametrize("name", ENVELOPES)
@pytest.mark.parametrize("calls", [LOOP[:14], WORK], ids=["loop", "work"])
def test_an_envelope_is_taken_off(read, name, calls):
    [found] = read(*tool_spans(ENVELOPES[name](fresh(), args, result) for _, args, result in calls))
    assert [(call.args, call.result) for call in calls_of(found)] == [call[1:] for call in calls]
    assert commands(found) == commands(*read(run(calls)))


def test_an_envelope_that_was_cut_short_hides_no_loop(read):
    spans = tool_spans(openllmetry(fresh(), args, result) for _, args, result in LOOP)
    for one in spans:
        one["attributes"]["gen_ai.tool.call.arguments"] = one["attributes"]["gen_ai.tool.call.arguments"][:150]
    assert commands(*read(*spans))[-1][1] == "wrap_up"


def test_what_only_resembles_an_envelope_stays(read):
    args, result = {"call_id": "7", "name": "Ann", "input": "hello"}, {"id": 7, "name": "Ann", "content": "hi"}
    [call] = calls_of(*read(*tool_spans([(args, result)])))
    assert (call.args, json.loads(call.result)) == (args, result)


def test_an_envelope_tells_of_a_failure_however_deep_it_is(read):
    update = {"update": {"messages": [{"type": "tool", "data": {**tool_message("1", "No."), "status": "error"}}]}}
    [call] = calls_of(*read(*tool_spans([({}, update)])))
    assert (call.result, call.error) == ({"update": {"messages": ["No."]}}, True)


def test_two_instrumentations_side_by_side_count_each_call_once(read):
    twins = [samples.tool_span(f"t{n}", None, n + 0.1, n + 0.6, "lookup") for n in range(3)]
    parallel = samples.tool_span("p", None, 2.2, 2.4, "lookup")
    assert len(calls_of(*read(*tool_spans([({}, "ok")] * 3), *twins, parallel))) == 4


PROSE = {
    "fenced": "THOUGHT: I will look.\n\n```bash\ncat {}\n```",
    "element": "I will look.\n<execute_bash>\ncat {}\n</execute_bash>",
    "named element": "<think>Hm.</think><function=read>\n<parameter=path>{}</parameter>\n</function>",
    "JSON in an element": '<tool_call>{{"name": "read", "arguments": {{"path": "{}"}}}}</tool_call>',
    "action and input": 'Thought: look.\nAction: read\nAction Input: {{"path": "{}"}}',
    "action": "Thought 1: look.\nAction 1: Read[{}]",
}


def in_prose(reply, calls):
    messages = [{"role": "user", "content": "Go."}]
    for _, args, result in calls:
        messages.append({"role": "assistant", "content": reply.format(*args.values())})
        messages.append({"role": "user", "content": result})
    return messages


@pytest.mark.parametrize("name", PROSE)
def test_commands_in_prose_are_calls(read, name):
    [loop], [work] = read(in_prose(PROSE[name], LOOP)), read(*in_prose(PROSE[name], WORK))
    assert (len(calls_of(loop)), commands(loop)[-1][1]) == (20, "wrap_up")
    assert ([call.result for call in calls_of(work)], commands(work)) == ([result for *_, result in WORK], [])
    assert len({str(call.args) for call in calls_of(work)}) == len(WORK)


def test_code_that_is_only_shown_is_no_call(read):
    shown = in_prose(PROSE["fenced"], WORK[:2])
    assert calls_of(*read(shown + in_prose("Yes, {} is fine.", WORK))) == []
    assert len(calls_of(*read(chat(WORK) + shown))) == 4


def test_one_real_call_hides_no_loop_in_prose(read):
    [found] = read(chat(WORK[:1]) + in_prose(PROSE["fenced"], LOOP))
    assert (len(calls_of(found)), commands(found)[-1][1]) == (21, "wrap_up")


def test_mini_swe_agents_times_spend_and_limit(read):
    messages = in_prose(PROSE["fenced"], WORK[:2])
    for number, message in enumerate(messages[1:]):
        message["extra"] = {"timestamp": EPOCH + 3 * number, "cost": 0.5, "response": {"usage": {"prompt_tokens": 9}}}
    [found] = read({"info": {"exit_status": "LimitsExceeded"}, "messages": [*messages, {"role": "exit"}]})
    assert [(call.start - EPOCH, call.duration) for call in calls_of(found)] == [(0, 3), (6, 3)]
    assert (found.steps[0].cost, found.steps[0].input_tokens, found.went_wrong) == (0.5, 9, True)


def test_stamps_that_go_backwards_hide_no_loop(read):
    messages = chat(LOOP)
    for number, message in enumerate(messages):
        message["timestamp"] = EPOCH + number * (message["role"] == "tool") / 10
    assert commands(*read(messages)) == commands(*read(run(LOOP)))


SHAPES = {
    "Gemini": lambda id, tool, args, result: [
        {"role": "model", "parts": [{"functionCall": {"name": tool, "args": args}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": tool, "response": result}}]},
    ],
    "Bedrock": lambda id, tool, args, result: [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": id, "name": tool, "input": args}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": result}]}}]},
    ],
    "AI SDK": lambda id, tool, args, result: [
        {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": id, "toolName": tool, "input": args}]},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": id, "output": result}]},
    ],
    "LangChain": lambda id, tool, args, result: [
        {"type": "ai", "data": {"type": "ai", "content": "", "tool_calls": [{"id": id, "name": tool, "args": args}]}},
        {"type": "tool", "data": tool_message(id, result)},
    ],
    "whole responses": lambda id, tool, args, result: [
        {"object": "response", "output": [{"type": "function_call", "call_id": id, "name": tool, "arguments": args}]},
        {"type": "function_call_output", "call_id": id, "output": result},
    ],
}


@pytest.mark.parametrize("name", SHAPES)
def test_other_shapes_of_message(read, name):
    messages = [message for call in WORK for message in SHAPES[name](fresh(), *call)]
    for [found] in (read(messages), read(*messages)):
        assert [(call.tool, call.args, call.result) for call in calls_of(found)] == WORK


@pytest.mark.parametrize("role", ["assistent", "Assistant ", "bot", "user", "", None, 3])
@pytest.mark.parametrize("make", [chat, samples.anthropic])
def test_a_mistyped_role_loses_nothing(read, make, role):
    messages = make(WORK)
    messages[-2]["role"] = messages[-3]["role"] = role
    for [found] in (read(messages), read(*messages)):
        assert [(call.tool, call.args, call.result) for call in calls_of(found)] == WORK


def test_nor_does_a_mistyped_line_or_source(read):
    lines, trajectory = samples.claude_code(WORK), samples.atif(WORK)
    lines[-2]["type"] = trajectory["steps"][-1]["source"] = "asistant"
    assert [len(calls_of(found)) for found in read(*lines) + read(trajectory)] == [4, 4]


@pytest.mark.parametrize(("first", "second"), [("claude code", "codex"), ("codex", "claude code")])
def test_calls_of_a_second_format_are_never_passed_over(halfhalt, write, first, second):
    result = halfhalt("replay", write(*samples.FORMATS[first](WORK), *samples.FORMATS[second](LOOP)), "--expect=quiet")
    assert result.exit_code == 1 and "some calls are in a form that is not read" in result.stderr


def test_every_conversation_of_an_object_is_read_but_not_its_copies(read):
    runs = read({"main": chat(WORK), "summary": chat(WORK[:2]), "helpers": [{"log": chat(LOOP[:3])}]})
    assert [outline(found)[-1] for found in runs] == [["read"], ["lookup"]]


def test_a_response_beside_its_request_is_no_run_of_its_own(read):
    items = samples.responses(WORK)
    [found] = read(*({"input": items[:end], "output": items[end : end + 2]} for end in (4, 7, 10)))
    assert len(calls_of(found)) == 3


def script_result(commands, seconds, output="No such file"):
    one = '{{"chunk_id":"{}","wall_time_seconds":{},"exit_code":1,"output":"{}"}}'
    lines = [one.format(fresh()[:6], seconds * CHANCE.random(), output) for _ in range(commands)]
    return "\n".join(["Script completed", f"Wall time {CHANCE.random():.1f} seconds", "Output:", *lines])


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("seconds", [1e-5, 3])
def test_codex_wall_times_hide_no_repeat(read, count, seconds):
    [loop] = read(*samples.codex([("exec", "cat a", script_result(count, seconds)) for _ in range(14)]))
    assert commands(loop)[-1][1] == "wrap_up"


def is_noise(field):
    first, second = ({"output": "ok", field: value} for value in (0.25, 17))
    forms = (lambda value: value, lambda value: {"text": json.dumps(value)})
    return {len({fingerprint_output(copy_of(form(one))).masked for one in (first, second)}) == 1 for form in forms}


def test_time_taken_is_noise_and_other_times_are_not():
    for field in ("wall_time_seconds", "wallTimeMs", "execution_time", "time_taken", "runtime_ms", "duration_secs"):
        assert is_noise(field) == {True}, field
    for field in ("runtime", "time", "start_time", "remaining_time_seconds", "time_ms", "lifetime"):
        assert is_noise(field) == {False}, field


def test_a_turns_tokens_are_shared_among_its_steps(halfhalt, write):
    item = {"type": "command_execution", "command": "make", "aggregated_output": "No rule.", "status": "failed"}
    turn = [{"type": "turn.started"}, *[{"type": "item.completed", "item": item}] * 15]
    end = {"type": "turn.completed", "usage": {"input_tokens": 1500, "output_tokens": 150}}
    saved = json.loads(halfhalt("replay", "--json", write({"type": "thread.started"}, *turn, end)).stdout)["saved"]
    assert (saved["calls"], saved["tokens"]) == (5, 550)


def asking(count):
    asked = {
        "openinference.span.kind": "LLM",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "a",
    }
    return [span(f"m{n}", None, n, n + 0.5, asked) for n in range(count)]


UNJUDGED = {
    "unknown prose": ([in_prose("RUN cat {}", LOOP)], "no calls were found in 1 run"),
    "the same beside a good run": ([chat(WORK), in_prose("RUN cat {}", LOOP)], "no calls were found in 1 run"),
    "an empty run": ([run([])], "no calls were found in 1 recording"),
    "no results": ([{"calls": [{"tool": "t", "args": {}}] * 9}], "no call has both arguments and a result"),
    "few tool spans": ([*asking(9), samples.tool_span("c", None, 0.6, 0.7)], "most calls that the model asked for"),
}


@pytest.mark.parametrize("name", UNJUDGED)
def test_what_cannot_be_judged_is_not_called_good(halfhalt, write, name):
    values, reason = UNJUDGED[name]
    files = write(GOOD, name="good.jsonl"), write(*values)
    report = halfhalt("replay", *files)
    assert report.exit_code == 0 and reason in report.stdout and "would not have stepped in" not in report.stdout
    for expect in ("quiet", "no-cancel"):
        result = halfhalt("replay", *files, "--json", "--expect", expect)
        assert result.exit_code == 1 and reason in result.stderr
        assert set(json.loads(result.stdout.splitlines()[-1])["blind_spots"]) - {"no_times"}


def test_a_short_exchange_among_runs_with_calls_needs_none(halfhalt, write):
    assert halfhalt("replay", write(chat(WORK), in_prose("Hello, {}.", WORK[:1])), "--expect", "quiet").exit_code == 0


def test_a_mode_that_keeps_a_loop_quiet_is_pointed_out(halfhalt, write):
    policy = write(b'mode = "observe"', name="policy.toml")
    result = halfhalt("replay", write(run(LOOP)), "--policy", policy, "--expect", "quiet")
    assert result.exit_code == 0 and "held back commands from 1 run" in result.stderr


LINE = json.dumps(run(LOOP, "bad")).encode() + b"\n"
TRACEBACK = b'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3\n'
STRAYS = {
    "tsconfig.json": b'{\n  // strict\n  "strict": true,\n}\n',
    "header.json": b'/* ours */\n{"a": 1}\n',
    "._runs.jsonl": b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        \x00\x02",
    "log.jsonl": b'{"level": "info"}\n' + TRACEBACK + b'{"level": "error"}\n',
    "crash.json": TRACEBACK,
    "binary.json": bytes(range(256)),
    "empty.json": b"",
    "results.json": b'{"tool_calls": 12, "steps": [{"ok": true}]}',
}
DAMAGED = {  # and the runs that are still in it
    "cut in its only line": (LINE[:15], []),
    "cut in its first line": (LINE[:50] + b"\n" + LINE, ["bad"]),
    "without its beginning": (LINE[50:] + LINE, ["bad"]),
    "cut in the middle": (LINE + LINE[:50] + b"\n" + LINE, ["bad", "bad"]),
    "cut at the end": (LINE + LINE[:50], ["bad"]),
    "cut and indented": (json.dumps(chat(LOOP), indent=1).encode()[:900], []),
    "cut gzip": (gzip.compress(LINE)[:-20], []),
    "packed otherwise": (b"\x28\xb5\x2f\xfd....", []),
    "a wrong type": (LINE + b'{"calls": [{"tool": 3}]}\n', ["bad"]),
    "of another format": (b'{"history": [{"speaker": "bot", "toolCalls": [{"name": "a"}]}]}', []),
}


def ids(result):
    return [json.loads(line)["id"] for line in result.stdout.splitlines()]


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_file_in_a_folder_is_left_out_with_one_line(halfhalt, write, tmp_path, name):
    write(STRAYS[name], name=name), write(GOOD, name="z.jsonl")
    result = halfhalt("replay", str(tmp_path), "--json", "--expect", "quiet")
    [line] = result.stderr.splitlines()
    assert (result.exit_code, ids(result)) == (0, ["good"]) and name in line and line.endswith("; left out")


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_recording_in_a_folder_gives_what_it_has_and_meets_no_expectation(halfhalt, write, tmp_path, name):
    data, left = DAMAGED[name]
    write(data, name="a.jsonl"), write(GOOD, name="z.jsonl")
    result = halfhalt("replay", str(tmp_path), "--json")
    assert (result.exit_code, ids(result)) == (0, [*left, "good"]) and "left out" in result.stderr
    result = halfhalt("replay", str(tmp_path), "--expect", "quiet")
    assert result.exit_code == 1 and "1 recording could not be read in full" in result.stderr


def test_a_traceback_in_a_recording_costs_none_of_its_calls(halfhalt, write, tmp_path):
    lines = [json.dumps(line).encode() + b"\n" for line in samples.claude_code(WORK)]
    write(b"".join([b"Starting...\n", *lines[:4], TRACEBACK, *lines[4:]]))
    result = halfhalt("replay", str(tmp_path), "--json", "--expect", "quiet")
    assert (result.exit_code, json.loads(result.stdout)["calls"]) == (0, 4) and "4 lines left out" in result.stderr


def test_links_in_a_folder_are_followed_once_and_a_dead_one_is_told(halfhalt, write, tmp_path):
    write(GOOD, name="elsewhere/runs.jsonl.1")
    (top := tmp_path / "top").mkdir()
    for name, target in {"a": "../elsewhere", "b": "../elsewhere", "ring": ".", "gone.jsonl": "nowhere"}.items():
        os.symlink(target, top / name)
    result = halfhalt("replay", str(top), "--json")
    assert ids(result) == ["good"] and "gone.jsonl: cannot read it" in result.stderr


def test_calibrate_learns_nothing_from_what_it_could_not_read(halfhalt, write, tmp_path):
    write(*[run(WORK)] * 3, run([]), run(LOOP, outcome="Failed"))
    write(LINE[:15], name="cut.jsonl")
    figures = json.loads(halfhalt("calibrate", str(tmp_path), "--share", "50%", "--json").stdout)
    notes = " ".join(figures["notes"])
    assert figures["runs"] == 3 and "1 run in which no calls were found" in notes and "cut.jsonl" in notes
    assert "1 run in which no calls were found" in halfhalt("calibrate", str(tmp_path)).stderr
