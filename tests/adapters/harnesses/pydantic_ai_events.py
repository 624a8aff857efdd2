"""Pydantic AI, streamed through `run_stream_events`."""

from tests.adapters.harnesses.pydantic_ai import PydanticAI, history_of


class PydanticAIEvents(PydanticAI):
    modes, cannot = ("astream",), {}

    async def arun(self, agent, prompt, stream):
        with history_of(agent) as options:
            async with agent.run_stream_events(prompt, **options) as events:
                agent.result = [event async for event in events][-1].result
        return agent.result.output


harness = PydanticAIEvents()
