"""Measures this machine's gathers and loaders, and searches for the settings that suit it."""
