"""An orchestrator for tests, since amplifier-core has none. It sends the events of each published one in turn."""

import asyncio
from dataclasses import dataclass

from amplifier_core import ChatRequest, Message, ToolResult, ToolSpec


@dataclass(frozen=True)
class Shape:
    execution_events: bool
    tool_call_ids: bool
    streaming: bool = False
    """No `provider:response`; a tool's exception is a `tool:post`; `execution:end` only on success, with no status."""


SHAPES = {
    "lifecycle": Shape(execution_events=True, tool_call_ids=True),
    "basic": Shape(execution_events=False, tool_call_ids=False),
    "streaming": Shape(execution_events=True, tool_call_ids=True, streaming=True),
}


class Loop:
    def __init__(self, shape):
        self.shape = shape

    async def execute(self, prompt, context, providers, tools, hooks, coordinator):
        self.context, self.tools, self.coordinator = context, tools, coordinator
        if (result := await self._emit("prompt:submit", prompt=prompt)).action == "deny":
            if self.shape.streaming:
                await self._emit("orchestrator:complete", status="success")
            return f"Operation denied: {result.reason}"
        if self.shape.execution_events:
            await self._emit("execution:start", prompt=prompt)
        await context.add_message({"role": "user", "content": prompt})
        ((name, provider),) = providers.items()
        token = coordinator.cancellation
        while not token.is_cancelled:
            result = await self._emit("provider:request", provider=name)
            if result.action == "deny":
                return await self._end("completed", f"Operation denied: {result.reason}")
            reply = await self._ask(name, provider, result)
            if token.is_immediate:
                break
            text = "".join(block.text for block in reply.content)
            asked = [call.model_dump() for call in reply.tool_calls or ()]
            await context.add_message({"role": "assistant", "content": text, "tool_calls": asked})
            if not asked:
                return await self._end("completed", text)
            results = await asyncio.gather(*(self._call(call) for call in reply.tool_calls))
            for call, content in zip(reply.tool_calls, results, strict=True):
                await context.add_message({"role": "tool", "tool_call_id": call.id, "content": content})
        return await self._end("cancelled", "")

    async def _emit(self, event, **data):
        result = await self.coordinator.hooks.emit(event, data)
        return await self.coordinator.process_hook_result(result, event, "loop")

    async def _end(self, status, response):
        if self.shape.streaming and status == "completed":
            await self._emit("execution:end")
        elif self.shape.execution_events and not self.shape.streaming:
            await self._emit("execution:end", status=status, response=response)
        if status != "error" or self.shape.streaming:
            await self._emit("orchestrator:complete", status="success" if status == "completed" else status)
        return response

    async def _ask(self, name, provider, hook_result):
        messages = await self.context.get_messages_for_request()
        if hook_result.action == "inject_context" and hook_result.ephemeral:
            messages.append({"role": hook_result.context_injection_role, "content": hook_result.context_injection})
        tools = [ToolSpec(name=name, parameters={"type": "object"}) for name in self.tools] or None
        try:
            reply = await provider.complete(ChatRequest(messages=[Message(**one) for one in messages], tools=tools))
        except Exception as error:
            await self._emit("provider:error", provider=name, error={"type": type(error).__name__, "msg": str(error)})
            await self._end("error", "")
            raise
        if not self.shape.streaming:
            await self._emit("provider:response", provider=name, usage=reply.usage.model_dump())
        return reply

    async def _call(self, call):
        about = {"tool_name": call.name, "parallel_group_id": "group"}
        if self.shape.tool_call_ids:
            about["tool_call_id"] = call.id
        if (verdict := await self._emit("tool:pre", tool_input=call.arguments, **about)).action == "deny":
            return f"Denied by hook: {verdict.reason}"
        try:
            if call.name not in self.tools:
                raise RuntimeError(f"Tool '{call.name}' not found")
            result = await self.tools[call.name].execute(call.arguments)
        except Exception as error:
            if not self.shape.streaming or call.name not in self.tools:
                await self._emit("tool:error", error={"type": type(error).__name__, "msg": str(error)}, **about)
                return f"Error executing tool: {error}"
            result = ToolResult(success=False, error={"message": str(error)})
        shown = result.model_dump() if self.shape.streaming else str(result)
        await self._emit("tool:post", tool_input=call.arguments, result=shown, **about)
        return result.get_serialized_output()
