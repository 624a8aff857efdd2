import json

import strands.models


class Model(strands.models.Model):
    def __init__(self, script):
        self.script = script

    def get_config(self):
        return {"model_id": "scripted"}

    def update_config(self, **config):
        raise NotImplementedError

    def structured_output(self, *args, **options):
        raise NotImplementedError

    async def stream(self, messages, tool_specs=None, system_prompt=None, **options):
        blocks = [block for message in messages for block in message["content"]]
        results = [block["toolResult"]["content"] for block in blocks if "toolResult" in block]
        calls = self.script.reply(["\n".join(part.get("text", "") for part in parts) for parts in results], tool_specs)
        yield {"messageStart": {"role": "assistant"}}
        for id, name, args in calls:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(args)}}}}
            yield {"contentBlockStop": {}}
        if not calls:
            yield {"contentBlockDelta": {"delta": {"text": "Done."}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
