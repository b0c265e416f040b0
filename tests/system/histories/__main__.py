"""Chooses the build before anything imports tensorheap."""

import os
import sys

from support.daemon import BUILD

# Workers are forked, which is safe only from a process with one thread.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(BUILD / "python"))

from .command import main

sys.exit(main())
