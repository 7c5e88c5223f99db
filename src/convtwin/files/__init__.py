"""The user's files, other than models: arrays, images, and output that is whole or absent."""

from convtwin.files.outputs import check_output, discard_drafts, replacing, writing

__all__ = ["check_output", "discard_drafts", "replacing", "writing"]
