"""An ordinary agent, which knows nothing of halfhalt. Like any OpenAI client, it sends to OPENAI_BASE_URL."""

import json
import os
from urllib.request import Request, urlopen

SEARCH = {"name": "search", "parameters": {"type": "object", "properties": {"query": {"type": "string"}}}}


def ask(messages):
    body = {"model": "gpt-5", "messages": messages, "tools": [{"type": "function", "function": SEARCH}]}
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["choices"][0]["message"]


def search(query):
    print(f"search({query!r})", flush=True)
    return "No results."


messages = [{"role": "user", "content": "Find the Q3 report."}]
while calls := (reply := ask(messages)).get("tool_calls"):
    messages.append(reply)
    for call in calls:
        result = search(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
print(reply["content"])
