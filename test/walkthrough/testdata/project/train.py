"""Stands for the reader's own training script."""

import os
import subprocess
import time
from pathlib import Path

if "FEDSUB_ROUND" not in os.environ:
    Path("results").mkdir(exist_ok=True)
    Path("results", "done").touch()
    Path("model.pt").touch()
elif os.environ["FEDSUB_ROUND"] == os.environ.get("HOLD_IN_ROUND"):
    time.sleep(3600)
else:
    subprocess.run(["toy"], check=True)
