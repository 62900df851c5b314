"""`python -m benchmarks.fleet RUN`. Under `.ci/servers` it uses PostgreSQL and S3."""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

# Each run's module, function and full size.
RUNS = {
    "kills": ("faults", "kills", 51),
    "postgres-restart": ("faults", "postgres_restarts", 4),
    "s3-outage": ("faults", "s3_outages", 4),
    "full-disk": ("faults", "full_disk", 4),
    "classify": ("serving", "soak", 100_000),
    "replicas": ("serving", "replicas", 20),
    "schemathesis": ("schemas", "fuzz", 50),
    "readers": ("readers", "fuzz", 5000),
    "refusals": ("readers", "refusals", 1),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", choices=RUNS)
parser.add_argument("--size", type=int, help="a trial of another size, which is not recorded")
arguments = parser.parse_args()
module, function, size = RUNS[arguments.run]
os.environ.setdefault("OMP_NUM_THREADS", "1")
run = getattr(import_module(f"{__package__}.{module}"), function)

with tempfile.TemporaryDirectory(prefix="wvprompt-fleet-") as folder:
    rows = run(Path(folder), arguments.size or size)
if arguments.size:
    print(*rows, sep="\n")
else:
    from benchmarks.common import record

    backend = "-postgres" if "WVPROMPT_TEST_POSTGRES" in os.environ else ""
    record(f"fleet-{arguments.run}{backend}", rows)
sys.exit(any(row["faults"] for row in rows))
