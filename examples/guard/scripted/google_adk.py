from typing import Any

from google.adk.models import BaseLlm, LlmResponse
from google.genai import types


class Model(BaseLlm):
    script: Any

    def __init__(self, script):
        super().__init__(model="scripted", script=script)

    async def generate_content_async(self, llm_request, stream=False):
        responses = [part.function_response for content in llm_request.contents for part in content.parts]
        calls = self.script.reply(
            [response.model_dump(mode="json")["response"] for response in responses if response],
            [tool.model_dump(mode="json", exclude_none=True) for tool in llm_request.config.tools or []],
        )
        parts = [types.Part(function_call=types.FunctionCall(id=id, name=name, args=args)) for id, name, args in calls]
        yield LlmResponse(
            content=types.Content(role="model", parts=parts or [types.Part(text="Done.")]),
            usage_metadata=types.GenerateContentResponseUsageMetadata(prompt_token_count=0, candidates_token_count=0),
        )
