"""stagectl's own files: YAML with places, schemas, and the one builder of stages."""
