"""Failures that the user can act on."""


class MaskloopError(Exception):
    """A failure whose message is one line naming the cause and the fix. It is shown without a traceback."""


class UnreadableImageError(MaskloopError):
    """An image is missing, damaged, of an unknown type or past a size limit."""
