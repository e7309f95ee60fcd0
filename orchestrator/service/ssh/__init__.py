"""A cluster that is reached by ssh. stagectl runs on its login node, and the run folder there is the truth.

Here, `link` keeps a connection that `ssh` makes. There, `boot` installs what `bundle` packs, and starts the
`server`. Both ends are the same code, so what they say to each other needs no version.
"""

SENT = "(sent)"  # what --cluster calls the caller's profile, there
