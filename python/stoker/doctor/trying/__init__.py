"""`stoker doctor --try`: runs a script briefly under each fix, and compares the times.

`contest` decides which runs to make, of the `fixes` that suit the script, and `runner` makes them.
Inside the script's processes `shelter` guards the user's files, `changes` applies the fix, and
`stopwatch` times the steps. The two sides exchange what `record` defines.
"""
