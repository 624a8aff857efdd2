import json
from typing import Any

from crewai import BaseLLM


class Model(BaseLLM):
    script: Any = None

    def __init__(self, script):
        super().__init__(model="scripted")
        self.script = script

    def supports_function_calling(self):
        return True

    def call(self, messages, tools=None, *args, **options):
        calls = self.script.reply([message["content"] for message in messages if message["role"] == "tool"], tools)
        if not calls or not tools:
            return "Done."
        return [{"id": id, "function": {"name": name, "arguments": json.dumps(args)}} for id, name, args in calls]
