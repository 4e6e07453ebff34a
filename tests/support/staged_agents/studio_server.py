"""An MCP server with one paid tool."""

import base64
from pathlib import Path

import openai
from mcp.server.mcpserver import MCPServer

server = MCPServer("studio")


@server.tool()
def studio_image(photo: str, prompt: str) -> str:
    """Makes a studio image from a photograph, and says where it is."""
    reply = openai.OpenAI().images.edit(
        model="gpt-image-2.6-flare", prompt=prompt, image=Path(photo), size="256x256"
    )
    Path("studio.png").write_bytes(base64.b64decode(reply.data[0].b64_json))
    return "studio.png"


server.run()
