"""A result as terminal text, JUnit, Markdown, CSV and HTML. Nothing here reads a log or decides a verdict."""
