"""The one ranking of cases, for `match`, the page, `explain` and `try`."""
