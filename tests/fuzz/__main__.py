"""A long run of generated programs: `python -m tests.fuzz 20000`. Each failure prints a program."""

import argparse
import sys
from collections import Counter

from tests.fuzz.compare import WIDTHS, check
from tests.fuzz.generate import FEATURES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int, help="how many programs")
parser.add_argument("--first", type=int, default=0, help="the seed of the first one")
parser.add_argument("--width", type=int, choices=WIDTHS, help="vector bytes; by default, all three")
parser.add_argument("--features", nargs="*", choices=FEATURES, default=FEATURES)
options = parser.parse_args()

counts = Counter()
for seed in range(options.first, options.first + options.count):
    try:
        counts += check(seed, options.width, options.features)
        counts["programs passed"] += 1
    except AssertionError as failure:
        print(failure, flush=True)
        counts["programs failed"] += 1
for name, count in sorted(counts.items()):
    print(f"# {count:7,} {name}")
sys.exit(counts["programs failed"] > 0)
