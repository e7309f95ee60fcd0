"""Whether a valid measurement is fast enough.

`decide.py` decides one gate, `statistical.py` is its comparison with a history's baseline, and `stage.py`
applies it to every measurement of a stage. All are pure: the caller reads the history and passes it in.
"""
