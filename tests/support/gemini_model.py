"""A scripted model on loopback that speaks Gemini's API. It takes the same script as `Model`."""

import asyncio
import inspect
import json

from aiohttp import web

from tests.support.model import Model, Request


class GeminiModel(Model):
    def __init__(self, script, delay=0.0):
        super().__init__(script, delay)
        self.app.router.add_post("/v1beta/models/{model}:streamGenerateContent", self._generate)

    async def _generate(self, http):
        body = await http.read()
        self.requests.append(request := Request("gemini", http.raw_path, http.headers, body, json.loads(body)))
        await asyncio.sleep(self._delay)
        reply = self._script(request)
        reply = await reply if inspect.isawaitable(reply) else reply
        parts = [{"text": reply.thinking, "thought": True}] * bool(reply.thinking)
        parts += [{"text": text} for text in ([reply.text] if isinstance(reply.text, str) else reply.text) if text]
        calls = [{"functionCall": {"name": call.name, "args": call.args}} for call in reply.calls]
        chunks = [{"candidates": [{"content": {"role": "model", "parts": one}}]} for one in [*zip(parts), calls] if one]
        chunks[-1]["candidates"][0]["finishReason"] = "STOP"
        chunks[-1]["usageMetadata"] = {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cached_tokens,
            "candidatesTokenCount": reply.output_tokens - reply.reasoning_tokens,
            "thoughtsTokenCount": reply.reasoning_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        }
        text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return web.Response(text=text, content_type="text/event-stream")
