"""Results for people: the terminal, Markdown, CSV, SVG and the page."""
