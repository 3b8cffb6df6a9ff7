"""Views of the matrix: the terminal, Markdown, CSV, SVG and the page."""
