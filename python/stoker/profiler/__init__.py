"""Splits training steps into stages. Importing this imports neither torch nor native code."""

from stoker.profiler.scopes import scope

__all__ = ["scope"]
