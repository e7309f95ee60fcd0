"""Files to frozen, typed values: YAML, schemas, names, selection, and the readers of foreign formats."""
