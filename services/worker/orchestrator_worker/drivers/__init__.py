"""Running Claude Code, Codex CLI or Gemini CLI as a step.

Each has a module with its `Program`: how it is started, and how its output is read. The rest
is the same for all three. Their makers' SDKs would start the process for us, with the worker's
environment and outside any slot or sandbox, so we read the lines ourselves.
"""
