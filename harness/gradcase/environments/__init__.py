"""Where a guest runs: pinned local prefixes, containers and the user's own interpreter."""
