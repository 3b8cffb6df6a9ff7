"""The default columns, forked, against one new interpreter for each repro and each fix."""

from __future__ import annotations

import json
import statistics
import sys
import tempfile

from measuring import measure


def main(flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as results:
        run = ["run", "--json", "--results", results, *flags]
        # Installs what is missing and reads it from disk, so that neither side pays for that.
        measure(*run, "--force")
        # On both sides of the baseline, since a shared machine's speed drifts.
        before, fresh, after = (measure(*run, flag) for flag in ("--force", "--no-fork", "--force"))
    ratio = fresh.seconds / statistics.mean((before.seconds, after.seconds))
    pairs = list(zip(*(json.loads(side.output)["cells"] for side in (before, fresh))))
    differing = [(one, other) for one, other in pairs if one != other]
    print("| run | seconds |\n| --- | --- |")
    print(f"| a new interpreter for each repro and fix | {fresh.seconds:.0f} |")
    print(f"| forked, before and after it | {before.seconds:.0f}, {after.seconds:.0f} |")
    print(f"\n{ratio:.1f} times faster. {len(differing)} of {len(pairs)} cells differ.")
    for one, other in differing:
        fields = ", ".join(field for field in one if one[field] != other[field])
        print(f"- {one['case']} ({one['level']}) on {one['torch']}: {fields}")


if __name__ == "__main__":
    main(sys.argv[1:])
