"""Benchmark a range of commits, and build asv's history pages in .asv/html. Needs the 'bench' extra."""

import argparse
import sys

from run_asv import asv

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="?", default="main~3..main", help="a git range; measured commits are skipped")
    parser.add_argument("--bench", default=".", help="a pattern for the benchmarks")
    options = parser.parse_args()
    measured = asv("run", "--skip-existing-successful", "--bench", options.bench, options.commits)
    published = asv("publish")
    print("To read the pages: python scripts/run_asv.py preview")
    sys.exit(measured or published)
