"""Stands for the reader's own program."""
