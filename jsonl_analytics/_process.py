"""Which process imported the package. Any other has it from a fork."""

import os

FIRST_PROCESS = os.getpid()
