from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM


class Model(MockFunctionCallingLLM):
    def __init__(self, script):
        def reply(messages, tools=(), **options):
            results = [message.content or "" for message in messages if message.role == "tool"]
            calls = script.reply(results, [tool.metadata.to_openai_tool() for tool in tools or ()])
            blocks = [ToolCallBlock(tool_call_id=id, tool_name=name, tool_kwargs=args) for id, name, args in calls]
            return ChatMessage(role="assistant", blocks=blocks or [TextBlock(text="Done.")])

        super().__init__(response_generator=reply, is_chat_model=True)
