"""The default columns, forked, against one new interpreter for each repro and each fix."""

from __future__ import annotations

import json
import sys
import tempfile

from measuring import measure


def main(flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as results:
        run = ["run", "--json", "--results", results, *flags]
        measure(*run)  # installs whatever is missing, so that neither side pays for it
        forked, fresh = measure(*run, "--force"), measure(*run, "--no-fork")
    pairs = list(zip(*(json.loads(side.output)["cells"] for side in (forked, fresh))))
    differing = [(one, other) for one, other in pairs if one != other]
    print("| run | seconds |\n| --- | --- |")
    print(f"| a new interpreter for each repro and fix | {fresh.seconds:.0f} |")
    print(f"| forked | {forked.seconds:.0f} |")
    print(
        f"\n{fresh.seconds / forked.seconds:.1f} times faster. {len(differing)} of {len(pairs)} cells differ."
    )
    for one, other in differing:
        fields = ", ".join(field for field in one if one[field] != other[field])
        print(f"- {one['case']} ({one['level']}) on {one['torch']}: {fields}")


if __name__ == "__main__":
    main(sys.argv[1:])
