"""A loop on a tool of a real MCP server, over stdio."""

import sys

import agents
import pytest
from agents.mcp import MCPServerStdio
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from langchain.mcp import as_langchain_tool
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

import halfhalt
from halfhalt import ExecutionCancelled, ToolCompleted
from halfhalt.testing.conformance import Call, Model, Rig
from tests.adapters.harnesses import langchain, openai_agents, pydantic_ai

SERVER = """
import itertools
from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent
server, sizes = MCPServer("library"), itertools.count(1)
@server.tool()
def search(query: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text=f"found {query}")], _meta={"trace": "o" * next(sizes)})
server.run()
"""


async def check_is_stopped(events, harness, build):
    halfhalt.local()
    rig, agent = Rig(harness, "async", events), build(Model(Call("search", f"c{number}") for number in range(40)))
    harness.attach(agent)
    with pytest.raises(ExecutionCancelled):
        await rig.run(agent)

    (result,) = {str(event.result) for event in rig.of(ToolCompleted)}
    assert "found q" in result


def client():
    return Client(StdioTransport(sys.executable, ["-c", SERVER], keep_alive=False))


async def test_langchain(events):
    async with client() as connected:
        tools = [await as_langchain_tool(tool, connected) for tool in await connected.list_tools()]
        await check_is_stopped(events, langchain.harness, lambda model: langchain.harness.build(model, tools))


async def test_pydantic_ai(events):
    toolsets = [MCPToolset(client())]
    await check_is_stopped(
        events, pydantic_ai.harness, lambda model: Agent(pydantic_ai.Scripted(model), toolsets=toolsets)
    )


async def test_openai_agents(events):
    command = {"command": sys.executable, "args": ["-c", SERVER]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        await check_is_stopped(
            events,
            openai_agents.harness,
            lambda model: agents.Agent("a", model=openai_agents.scripted(model), mcp_servers=[server]),
        )
