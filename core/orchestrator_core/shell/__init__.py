"""Putting variables into a shell command so that the program receives exactly their bytes.

A value that is not plainly harmless never enters the command's text. It travels in the
environment, and its placeholder becomes a reference to it, quoted to suit its place. A mistake
in following the shell's quoting can therefore garble a value, but does not run it. Where Bash
itself would evaluate a quoted value, `hazards` refuses it.
"""

from orchestrator_core.shell.render import MAX_VALUE_BYTES, UnsafeValue, render_command

__all__ = ["MAX_VALUE_BYTES", "UnsafeValue", "render_command"]
