"""An agent on OpenAI's or Anthropic's SDK, which knows nothing of halfhalt: sdk.py API [FLAG...]"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor

parser = argparse.ArgumentParser()
parser.add_argument("api", choices=["chat", "responses", "messages"])
parser.add_argument("--whole", action="store_true", help="do not stream")
parser.add_argument("--stored", action="store_true", help="use previous_response_id")
parser.add_argument("--copies", type=int, default=1, help="conversations that begin alike")
parser.add_argument("--say", action="append", help="chat, with no tools")
given = parser.parse_args()

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def shell(command):
    return command.removeprefix("echo ")


def tools(tool):
    return {} if given.say else {"tools": [tool]}


def chat(client, history, _):
    request = {"model": "gpt-5", "messages": history}
    request |= tools({"type": "function", "function": {"name": "shell", "parameters": SCHEMA}})
    if given.whole:
        completion = client.chat.completions.create(**request)
    else:
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            completion = stream.until_done().current_completion_snapshot
    message = completion.choices[0].message
    history.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls or ():
        result = shell(**json.loads(call.function.arguments))
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return None if message.tool_calls else message.content


def responses(client, history, stored):
    request = {"model": "gpt-5", "input": history, **stored}
    request |= tools({"type": "function", "name": "shell", "parameters": SCHEMA})
    if given.whole:
        response = client.responses.create(**request)
    else:
        with client.responses.stream(**request) as stream:
            response = list(stream)[-1].response
    history += [item.model_dump(exclude_none=True) for item in response.output]
    if given.stored:
        history.clear()
        stored["previous_response_id"] = response.id
    calls = [item for item in response.output if item.type == "function_call"]
    for call in calls:
        result = shell(**json.loads(call.arguments))
        history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    return None if calls else response.output_text


def messages(client, history, _):
    request = {"model": "claude-sonnet-4-6", "max_tokens": 1000, "messages": history}
    request |= tools({"name": "shell", "input_schema": SCHEMA})
    if given.whole:
        message = client.messages.create(**request)
    else:
        with client.messages.stream(**request) as stream:
            message = stream.get_final_message()
    history.append({"role": "assistant", "content": message.content})
    calls = [block for block in message.content if block.type == "tool_use"]
    if not calls:
        return message.content[-1].text
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": shell(**call.input)} for call in calls]
    history.append({"role": "user", "content": results})
    return None


def converse(client):
    step, history, stored = globals()[given.api], [], {}
    for words in given.say or ["Why does the test fail?"]:
        history.append({"role": "user", "content": words})
        while (answer := step(client, history, stored)) is None:
            pass
        print(answer)


if given.api == "messages":
    from anthropic import Anthropic as Client
else:
    from openai import OpenAI as Client

with Client() as client, ThreadPoolExecutor(given.copies) as pool:
    list(pool.map(converse, [client] * given.copies))
