"""Columns that lie on an accelerator, or on several devices."""
