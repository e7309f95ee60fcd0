"""What the commands do, for `cli` and `ci` to call.

A command is a function that takes plain data and a `request.Caller`, whose callback gets its progress. It
resolves what lies on this machine, finds its back end in `routing`, and hands that a `request.Request`.
"""
