"""One conversation, written in each format that replay reads."""

import json
from datetime import UTC, datetime

EPOCH = 1_780_000_000
LOOP = [("lookup", {"order": "A7"}, "No such order.")] * 20
WORK = [("read", {"path": f"{name}.py"}, f"def {name}(): ...") for name in ("parse", "render", "store", "send")]


def stamp(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, UTC).isoformat().replace("+00:00", "Z")


def run(calls, id="r", **fields):
    rows = [{"step": n, "tool": tool, "args": args, "result": result} for n, (tool, args, result) in enumerate(calls)]
    return {"id": id, "calls": rows, **fields}


def chat(calls):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    for n, (tool, args, result) in enumerate(calls):
        call = {"id": f"c{n}", "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": result})
    return messages


def responses(calls):
    items = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]}]
    for n, (tool, args, result) in enumerate(calls):
        items.append({"type": "reasoning", "summary": []})
        items.append({"type": "function_call", "call_id": f"c{n}", "name": tool, "arguments": json.dumps(args)})
        items.append({"type": "function_call_output", "call_id": f"c{n}", "output": result})
    return items


def use(id, tool="lookup", args=None):
    return {"type": "tool_use", "id": id, "name": tool, "input": args or {}}


def answer(id, text="ok", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": text}], **fields}


def anthropic(calls):
    messages = [{"role": "user", "content": "Go."}]
    for n, (tool, args, result) in enumerate(calls):
        messages.append({"role": "assistant", "content": [use(f"c{n}", tool, args)]})
        messages.append({"role": "user", "content": [answer(f"c{n}", result)]})
    return messages


def claude_code(calls, session="s"):
    lines = [{"type": "summary", "summary": "A task", "leafUuid": "x"}]
    for n, message in enumerate(anthropic(calls)):
        ids = {"uuid": f"{session}{n}", "parentUuid": f"{session}{n - 1}" if n else None, "sessionId": session}
        lines.append({"type": message["role"], "message": message, "timestamp": stamp(n), **ids})
    return lines


def codex(calls, session="s"):
    items = [{"timestamp": stamp(n), "type": "response_item", "payload": p} for n, p in enumerate(responses(calls))]
    return [{"timestamp": stamp(0), "type": "session_meta", "payload": {"id": session}}, *items]


def atif(calls, **fields):
    steps = [{"source": "user", "message": "Go."}]
    for n, (tool, args, result) in enumerate(calls):
        call = {"tool_call_id": f"c{n}", "function_name": tool, "arguments": args}
        observation = {"results": [{"source_call_id": f"c{n}", "content": result}]}
        steps.append({"source": "agent", "message": "", "tool_calls": [call], "observation": observation})
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"name": "coder"}, "steps": steps, **fields}


def span(id, parent, start, end, attributes, trace="t", **fields):
    times = {"start_time": stamp(start), "end_time": stamp(end)}
    context = {"trace_id": trace, "span_id": id}
    return {"name": id, "context": context, "parent_id": parent, **times, "attributes": attributes, **fields}


def tool_span(id, parent, start, end, tool="lookup", args=None, result="ok", **fields):
    content = {"tool.name": tool, "input.value": json.dumps(args or {}), "output.value": result}
    return span(id, parent, start, end, {"openinference.span.kind": "TOOL", **content}, **fields)


def openinference(calls):
    spans = [span("root", None, 0, 999, {"openinference.span.kind": "AGENT", "agent.name": "coder"})]
    for n, call in enumerate(calls):
        spans.append(span(f"m{n}", "root", 2 * n, 2 * n + 1, {"openinference.span.kind": "LLM"}))
        spans.append(tool_span(f"c{n}", "root", 2 * n + 1, 2 * n + 2, *call))
    return spans[::-1]


def otlp(calls):
    def one(id, start, **attributes):
        pairs = [{"key": f"gen_ai.{k.replace('_', '.')}", "value": {"stringValue": v}} for k, v in attributes.items()]
        times = {"startTimeUnixNano": f"{EPOCH + start}000000000", "endTimeUnixNano": f"{EPOCH + start + 1}000000000"}
        return {"traceId": "t", "spanId": id, "name": id, **times, "attributes": pairs}

    spans = []
    for n, (tool, args, result) in enumerate(calls):
        content = {"tool_name": tool, "tool_call_arguments": json.dumps(args), "tool_call_result": result}
        spans.append(one(f"m{n}", 2 * n, operation_name="chat"))
        spans.append(one(f"c{n}", 2 * n + 1, operation_name="execute_tool", **content))
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


FORMATS = {  # each gives the lines of a file
    "run": lambda calls: [run(calls)],
    "array of runs": lambda calls: [[run(calls)]],
    "chat": lambda calls: [chat(calls)],
    "chat, a message a line": chat,
    "chat in a wrapper": lambda calls: [{"results": [{"meta": {"traj": chat(calls)}}]}],
    "responses": lambda calls: [responses(calls)],
    "responses, an item a line": responses,
    "anthropic": lambda calls: [{"messages": anthropic(calls)}],
    "claude code": claude_code,
    "codex": codex,
    "atif": lambda calls: [atif(calls)],
    "openinference": openinference,
    "otlp": lambda calls: [otlp(calls)],
}


def outline(run):
    """Each step's tools, with "user" where one spoke."""
    return [["user"] * step.user_before + [call.tool for call in step.calls] for step in run.steps]


def calls_of(run):
    return [call for step in run.steps for call in step.calls]
