"""What docs/middlebox.md says of stateless rules, as a plain interpreter, and input to try it on.

It shares nothing with the middlebox: it tests every rule in turn, and sums whole packets.
"""


class Unsettled(Exception):
    """The manual allows more than one outcome for this frame."""
