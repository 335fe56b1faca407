"""Runs a command, and then adds its seconds, CPU seconds and peak kilobytes to standard error.

A child's peak memory starts at its parent's, so only a parent as small as this one can measure it.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\n", time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
