"""Stands for the reader's script that makes a first model."""

import subprocess

subprocess.run(["toy"], check=True)
