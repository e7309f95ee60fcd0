"""A/B experiments: a treatment against a control, as a file states beforehand."""
