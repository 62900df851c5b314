"""What a pirate may do to a stolen copy.

An `Attack` turns a `Theft`, which is what the pirate starts with, into a `Pirate`, which is the API
that they then serve. `catalogue` finds the attacks in this package's files, and `table` runs them
and audits each result.
"""
