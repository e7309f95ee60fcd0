"""A document as terminal text, Markdown or HTML. All escaping happens here, and nothing here knows a run."""
