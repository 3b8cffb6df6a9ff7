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
    differing = [one for one, other in pairs if (one["repro"], one["fix"]) != (other["repro"], other["fix"])]
    print("| run | seconds |\n| --- | --- |")
    print(f"| a new interpreter for each repro and fix | {fresh.seconds:.0f} |")
    print(f"| forked | {forked.seconds:.0f} |")
    print(
        f"\n{fresh.seconds / forked.seconds:.1f} times faster. {len(differing)} of {len(pairs)} cells differ."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
