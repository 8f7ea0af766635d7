"""The coordination tools, served over MCP to the agent program of a run.

    agent program --stdio-- carrier --socket-- server -- calls

We speak the four methods that this takes ourselves. The `mcp` library would nearly double a
worker's memory, and take it most of a second to import.
"""
