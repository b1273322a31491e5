"""Lets a test drive a server through the official MCP client.

The arguments are the server's command. The first line printed describes the server. After that,
each line of input is a tool's name and its arguments, and each line of output is the result.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


def print_json(value):
    print(json.dumps(value), flush=True)


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
        print_json(
            {"instructions": client.instructions, "tools": {t.name: t.input_schema for t in tools}}
        )
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await client.call_tool(*json.loads(line))
            print_json(
                {"error": result.content[0].text} if result.is_error else result.structured_content
            )


asyncio.run(main())
