"""From each kind of source to batches of integer codes."""
