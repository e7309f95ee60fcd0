"""One small module per engine, frontend and client. Only they and `definitions` name one."""
