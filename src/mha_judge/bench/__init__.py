"""Timing submissions side by side."""
