"""The base of every error, kept in the lowest layer so that all layers can raise it."""


class ConvtwinError(Exception):
    """Base of every error that convtwin raises."""


class LayoutError(ConvtwinError, ValueError):
    """A shape, layout or window that does not fit."""
