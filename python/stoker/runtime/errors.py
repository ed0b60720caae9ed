"""The exception for mistakes that the user can mend."""


class InputError(ValueError):
    """A bad argument, file or store. The message names the value, the rule and the remedy."""
