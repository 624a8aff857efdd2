import copy
import json
import random
from pathlib import Path

import pytest

from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay import formats, report
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.formats import traces
from halfhalt_processor.replay.player import play
from halfhalt_processor.replay.run import Call
from halfhalt_processor.replay.source import InputError, Source
from tests.replay import samples
from tests.replay.samples import FORMATS, LOOP, WORK, answer, calls_of, outline, span, stamp, tool_span, use

GOLDEN = Path(__file__).parents[1] / "golden" / "run-v1.jsonl"
POLICY = Policy()
MODEL = {"openinference.span.kind": "LLM"}


def commands(run):
    return [(call, command.action) for call, command in play(sealed_events(run), POLICY).commands]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_calls_and_verdict(read, name):
    [run] = read(*FORMATS[name](WORK + LOOP))
    assert [(call.tool, call.args, call.result) for call in calls_of(run)] == WORK + LOOP
    assert len(run.steps) == len(WORK + LOOP)
    assert commands(run) == commands(*read(samples.run(WORK + LOOP)))
    assert commands(run)[-1][1] == "wrap_up"


def test_chat_results_find_their_calls(read):
    def asks(*calls):
        return {
            "role": "assistant",
            "tool_calls": [{"id": id, "name": tool, "arguments": "{oops"} for id, tool in calls],
        }

    [run] = read(
        [
            {"role": "tool", "tool_call_id": "earlier", "content": "from before the recording"},
            asks(("0", "a"), ("1", "b"), ("2", "lost")),
            {"role": "tool", "tool_call_id": "1", "content": "for b", "error": True},
            {"role": "tool", "tool_call_id": "0", "content": "for a"},
            {"role": "User", "content": "Again."},
            asks(("2", "c"), ("2", "d")),
            {"role": "tool", "tool_call_id": "2", "content": "for c"},
            {"role": "tool", "tool_call_id": "2", "content": "for d"},
            {"role": "assistant", "function_call": {"name": "old", "arguments": "{}"}},
            {"role": "function", "name": "old", "content": "for old"},
        ]
    )
    assert outline(run) == [["a", "b", "lost"], ["user", "c", "d"], ["old"]]
    assert [(call.result, call.error, call.answered) for call in calls_of(run)] == [
        ("for a", False, True),
        ("for b", True, True),
        (None, False, False),
        ("for c", False, True),
        ("for d", False, True),
        ("for old", False, True),
    ]
    assert calls_of(run)[0].args == "{oops"


def test_anthropic_blocks(read):
    picture = {"type": "tool_result", "tool_use_id": "2", "content": [{"type": "image", "source": {"data": "AAAA"}}]}
    [run] = read(
        [
            {"role": "assistant", "content": [{**use("0"), "type": "server_tool_use"}, use("1"), use("2", "look")]},
            {
                "role": "user",
                "content": [answer("1", is_error=True), picture, {"type": "text", "text": "3 turns left"}],
            },
            {"role": "assistant", "content": []},
        ]
    )
    assert outline(run) == [["lookup", "look"], []]
    assert [(call.error, call.result) for call in calls_of(run)] == [(True, "ok"), (False, picture["content"])]
    assert run.steps[1].reply == ""


def test_a_log_of_requests_is_one_run_for_each_conversation(read):
    def exchange(calls):
        return {"request": {"body": {"messages": samples.anthropic(calls)}}, "response": {"output": samples.chat([])}}

    runs = read([exchange(WORK[:0]), exchange(WORK[:1]), exchange(WORK[:3]), exchange(LOOP[:4])], exchange(LOOP[:4]))
    assert [len(calls_of(run)) for run in runs] == [3, 4, 4]
    assert [run.id for run in runs] == ["runs.jsonl", "runs.jsonl#2", "runs.jsonl#3"]


def test_a_wrapper_gives_the_id_and_outcome(read):
    runs = read({"simulations": [{"task_id": n, "reward": n, "messages": samples.chat(WORK)} for n in (0, 1)]})
    assert [(run.id, run.outcome) for run in runs] == [("0", "failure"), ("1", "success")]


def line(uuid, parent, kind, content, at=0, id=None, **fields):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 99, "output_tokens": at}
    message = {"role": kind, "content": content, "id": id, "usage": usage}
    ids = {"uuid": uuid, "parentUuid": parent, "sessionId": "s"}
    return {"type": kind, "message": message, "timestamp": stamp(at), **ids, **fields}


def test_claude_code_joins_the_lines_of_a_streamed_message(read):
    first = line("c", "b", "assistant", [use("1")], 3, "m1")
    [run] = read(
        line("a", None, "user", "Go."),
        line("b", "a", "assistant", [{"type": "thinking", "thinking": ""}], 1, "m1"),
        first,
        line("d", "c", "user", [answer("1")], 5),
        first,
        line("e", "d", "assistant", [use("2", "grep")], 6, "m1"),
        line("f", "e", "user", [answer("2")], 7),
        line("g", "f", "user", "A skill's text", 7, isMeta=True),
        line("h", "g", "assistant", [{"type": "text", "text": "Overloaded"}], 8, "x", isApiErrorMessage=True),
        line("i", "h", "assistant", [{"type": "text", "text": "Done."}], 9, "m2", sessionId="resumed"),
    )
    assert outline(run) == [["user", "lookup", "grep"], []]
    assert [(step.input_tokens, step.output_tokens) for step in run.steps] == [(100, 6), (100, 9)]
    assert [(call.start - samples.EPOCH, call.duration) for call in calls_of(run)] == [(3, 2), (6, 1)]


@pytest.mark.parametrize(
    "mark",
    [
        lambda name: {"isSidechain": True},
        lambda name: {"isSidechain": True, "agentId": name},
        lambda name: {"parent_tool_use_id": name},
    ],
    ids=["by parent", "by agent id", "stream-json"],
)
def test_claude_code_sub_agents_are_runs_of_their_own(read, mark):
    main, left, right = read(
        line("a", None, "assistant", [use("x", "Task"), use("y", "Task")]),
        line("x0", None, "user", "Left.", 1, **mark("x")),
        line("y0", None, "user", "Right.", 1, **mark("y")),
        line("x1", "x0", "assistant", [use("1", "left")], 2, **mark("x")),
        line("y1", "y0", "assistant", [use("2", "right")], 2, **mark("y")),
        line("b", "a", "user", [answer("x"), answer("y")], 7200),
        line("c", "b", "assistant", "Done.", 7201),
    )
    assert (outline(left), outline(right)) == ([["user", "left"]], [["user", "right"]])
    assert left.id.startswith("s/x")
    assert play(sealed_events(main), POLICY).moments == [], "two hours of waiting for sub-agents is no stall"


@pytest.mark.parametrize("make", [samples.claude_code, samples.codex])
def test_joined_sessions_come_apart(read, make):
    runs = read(*make(WORK, "one"), *make(LOOP, "two"))
    assert [(run.id, len(calls_of(run))) for run in runs] == [("one", 4), ("two", 20)]


@pytest.mark.parametrize(("mode", "user_before"), [("prompt", True), ("task-notification", False)])
def test_claude_code_user_who_types_while_the_agent_works(read, mode, user_before):
    lines = samples.claude_code(WORK[:2])
    lines.insert(4, {"type": "attachment", "attachment": {"type": "queued_command", "commandMode": mode}})
    [run] = read(*lines)
    assert run.steps[1].user_before == user_before


def test_version_1_of_the_run_format_stays_readable():
    [run] = formats.read(Source(str(GOLDEN), pytest.fail))
    assert (run.id, run.agent, run.outcome, run.ended_by) == ("order-7", "support", "failure", "step_limit")
    assert (outline(run), run.steps[0].model) == ([["find_order", "find_user"], ["user", "refund"]], "gpt-5")
    assert calls_of(run)[2] == Call(
        tool="refund", args={"order": 7}, result="Too late.", error=True, start=60.0, duration=0.25
    )


def test_codex_rollout(read):
    def row(kind, **payload):
        return {"type": kind, "payload": payload}

    usage = {"input_tokens": 70, "output_tokens": 7}
    tokens = row("event_msg", type="token_count", info={"last_token_usage": usage, "total_token_usage": usage})
    failure = json.dumps({"output": "no", "metadata": {"exit_code": 2}})
    [run] = read(
        row("event_msg", type="user_message", message="Go."),
        row("turn_context", model="gpt"),
        row("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": "On it."}]),
        row("response_item", type="web_search_call", action={}),
        row("response_item", type="local_shell_call", call_id="1", action={"command": ["ls"]}),
        row("response_item", type="custom_tool_call", call_id="2", name="apply_patch", input="*** Begin"),
        row("response_item", type="function_call_output", call_id="1", output=failure),
        row("response_item", type="custom_tool_call_output", call_id="2", output="Done"),
        tokens,
        tokens,
        row("response_item", type="message", role="user", content=[{"type": "input_text", "text": "Warning: …"}]),
        row("response_item", type="function_call", call_id="3", name="shell", arguments="{}"),
    )
    assert outline(run) == [["user", "local_shell", "apply_patch"], ["shell"]]
    assert [call.error for call in calls_of(run)] == [True, False, False]
    assert (run.steps[0].reply, run.steps[0].model, run.steps[0].input_tokens) == ("On it.", "gpt", 70)


def test_codex_without_an_envelope_and_from_exec(read):
    [old] = read({"id": "s", "timestamp": stamp(0), "instructions": None}, *samples.responses(WORK))
    assert (old.id, len(calls_of(old))) == ("s", 4)
    edit = {"type": "file_change", "changes": [{"path": "a.py", "kind": "update"}], "status": "completed"}
    shell = {"type": "command_execution", "command": "make", "aggregated_output": "no", "status": "failed"}
    items = [{"type": "item.completed", "item": item} for item in [shell, *[edit] * 20]]
    [run] = read({"type": "thread.started", "thread_id": "t"}, {"type": "item.started", "item": shell}, *items)
    assert [(call.tool, call.error) for call in calls_of(run)[:2]] == [("shell", True), ("apply_patch", False)]
    assert commands(run) == [], "the patches are not recorded, and may all differ"


def test_atif(read):
    trajectory = samples.atif(WORK[:3], subagent_trajectories=[samples.atif(WORK[:1], trajectory_id="helper")])
    _, copied, batch, _ = trajectory["steps"]
    copied["is_copied_context"] = True
    batch["tool_calls"].append({"tool_call_id": "x", "function_name": "enter", "arguments": {}})
    batch |= {"observation": {"results": [{"content": "screen"}]}, "metrics": {"prompt_tokens": 9, "cost_usd": 0.5}}
    run, helper = read(trajectory)
    assert outline(run) == [["user", "read", "enter"], ["read"]]
    assert [call.result for call in run.steps[0].calls] == [None, "screen"]
    assert (run.agent, run.steps[0].input_tokens, run.steps[0].cost, helper.id) == ("coder", 9, 0.5, "helper")


def test_spans_of_nested_agents_and_doubled_instrumentation(read):
    def agent(id, parent, start, end):
        return span(id, parent, start, end, {"openinference.span.kind": "AGENT"})

    boss, helper = read(
        agent("boss", None, 0, 9),
        agent("graph node", "boss", 0, 1),
        span("m1", "graph node", 0, 8, {**MODEL, "llm.token_count.prompt": 5}),
        span("client", "m1", 0, 1, {**MODEL, "llm.token_count.prompt": 5}),
        tool_span("ask", "boss", 1, 8, "ask"),
        tool_span("again", "ask", 1, 8, "ask"),
        tool_span("sum", "boss", 1, 2, "summarise"),
        span("inner", "sum", 1, 2, MODEL),
        agent("helper", "again", 2, 7),
        span("m2", "helper", 2, 3, MODEL),
        tool_span("c", "helper", 3, 4, result=None, status={"status_code": "ERROR", "description": "Timeout"}),
    )
    assert (boss.agent, outline(boss), boss.steps[0].input_tokens) == ("boss", [["ask", "summarise"]], 5)
    assert [call.waits_on for call in calls_of(boss)] == ["sub-agent", None]
    assert (helper.agent, [(call.error, call.result) for call in calls_of(helper)]) == ("helper", [(True, "Timeout")])


@pytest.mark.parametrize("content", [{}, {"gen_ai.tool.call.result": "ok"}, {"gen_ai.tool.call.arguments": "{}"}])
def test_spans_without_content_are_never_a_loop(read, content):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "save", **content}
    [run] = read([span(f"c{n}", None, n, n + 0.5, attributes) for n in range(30)])
    assert (len(run.steps), commands(run)) == (30, [])


def test_jaeger_and_phoenix_spans(read):
    tags = {"openinference.span.kind": "TOOL", "tool.name": "a", "output.value": "no", "error": True}
    jaeger = {"traceID": "j", "spanID": "1", "operationName": "x", "startTime": samples.EPOCH * 10**6, "duration": 2e6}
    jaeger["tags"] = [{"key": key, "value": value} for key, value in tags.items()]
    phoenix = span("1", None, 0, 2, {"tool": {"name": "b"}, "output": {"value": "yes"}}, span_kind="TOOL")
    calls = [call for run in read({"data": [{"spans": [jaeger]}]}, phoenix) for call in calls_of(run)]
    assert [(c.tool, c.result, c.error, c.duration) for c in calls] == [("a", "no", True, 2), ("b", "yes", False, 2)]


def test_the_quietest_trace_makes_room(read, monkeypatch):
    monkeypatch.setattr(traces, "MAX_HELD_SPANS", 3)
    runs = read(*(tool_span(f"c{n}", None, n, n + 1, trace=trace) for n, trace in enumerate("abaac")))
    assert [(run.id, len(calls_of(run))) for run in runs] == [("b", 1), ("a", 3), ("c", 1)]


_ODD = [
    None,
    True,
    0,
    -1,
    1e308,
    10**30,
    float("nan"),
    "",
    "user",
    "\ud800\x1b",
    "0001-01-01",
    [],
    [None],
    [[]],
    {},
    {"a": {}},
]


def _slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


@pytest.mark.parametrize("name", FORMATS)
def test_damage_gives_a_verdict_or_a_clear_error(write, name):
    chance = random.Random(name)
    for _ in range(60):
        lines = json.loads(json.dumps(FORMATS[name](WORK[:1] + LOOP[:1])))
        for holder, key in chance.sample(list(_slots(lines)), chance.randint(1, 3)):
            holder[key] = copy.deepcopy(chance.choice(_ODD))
        path = write(*lines)
        try:
            for run in formats.read(Source(path, lambda warning: None)):
                verdict = play(sealed_events(run), POLICY)
                assert not verdict.faults
                json.dumps(report.as_json(path, run, verdict), allow_nan=False)
        except InputError as error:
            assert str(error).startswith(path)
