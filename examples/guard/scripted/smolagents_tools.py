import smolagents
from smolagents.models import ChatMessage, get_tool_json_schema


def results_in(messages):
    return [message.content[0]["text"] for message in messages if message.role == "tool-response"]


class Model(smolagents.Model):
    def __init__(self, script):
        super().__init__(model_id="scripted")
        self.script = script

    def generate(self, messages, tools_to_call_from=None, **options):
        calls = self.script.reply(results_in(messages), list(map(get_tool_json_schema, tools_to_call_from or [])))
        calls = calls or [("last", "final_answer", {"answer": "Done."})]
        tool_calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": args}} for id, name, args in calls
        ]
        return ChatMessage.from_dict({"role": "assistant", "content": "", "tool_calls": tool_calls})
