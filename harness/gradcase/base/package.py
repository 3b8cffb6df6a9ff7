"""Where gradcase's own files are."""

from __future__ import annotations

import os
from pathlib import Path

# Not resolved, since tracebacks name the files as they were imported.
PACKAGE = Path(os.path.abspath(__file__)).parents[1]
GUEST = PACKAGE / "guest"
PYTHON_PART_MARK = "GRADCASE_PYTHON_PART"
"""A file in the metadata of a library that was installed without its compiled files."""
