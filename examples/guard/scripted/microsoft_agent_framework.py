from agent_framework import BaseChatClient, ChatResponse, Content, FunctionInvocationLayer, Message


class Model(FunctionInvocationLayer, BaseChatClient):
    def __init__(self, script):
        super().__init__()
        self.script = script

    async def _inner_get_response(self, *, messages, stream, options, **more):
        contents = [content for message in messages for content in message.contents]
        calls = self.script.reply(
            [content.result for content in contents if content.type == "function_result"],
            [tool.to_json_schema_spec() for tool in options.get("tools") or []],
        )
        if options.get("tool_choice") == "none":
            calls = []
        reply = [Content.from_function_call(id, name, arguments=args) for id, name, args in calls]
        return ChatResponse(messages=[Message("assistant", reply or ["Done."])])
