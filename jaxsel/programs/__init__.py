"""Compiled programs that later processes load from disk, without tracing or compiling."""

from jaxsel.programs.program import Program, clear_programs, compile_program
from jaxsel.programs.store import enable_cache

__all__ = ["Program", "clear_programs", "compile_program", "enable_cache"]
