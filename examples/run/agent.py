"""An agent that knows nothing of halfhalt. It asks the model at OPENAI_BASE_URL, and runs the calls that it gets."""

import json
import os
from urllib.request import Request, urlopen

SEARCH = {"name": "search", "parameters": {"type": "object", "properties": {"query": {"type": "string"}}}}


def ask(messages):
    body = {"model": "gpt-5", "messages": messages, "tools": [{"type": "function", "function": SEARCH}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as reply:
        return json.load(reply)["choices"][0]["message"]


def search(query):
    return "No results."


messages = [{"role": "user", "content": "Find the Q3 report."}]
for _ in range(100):
    messages.append(reply := ask(messages))
    if not reply.get("tool_calls"):
        print(reply["content"])
        break
    for call in reply["tool_calls"]:
        result = search(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
else:
    print("Gave up after 100 steps, with nothing to show.")
