"""`python -m gpuboost` is the `gpuboost` command."""

import sys

from gpuboost.cli import main

sys.exit(main())
