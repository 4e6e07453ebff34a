"""An MCP server with one tool."""

import os

from mcp.server.mcpserver import MCPServer

server = MCPServer("dictionary")


@server.tool()
def define(word: str) -> str:
    """Says what a word means."""
    return f"{word} is in the {os.environ['EDITION']} edition, proxied: {'HTTPS_PROXY' in os.environ}"


server.run()
