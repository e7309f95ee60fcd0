"""The back end for a cluster behind ssh. stagectl runs on its login node, and the folder there is the truth.

Here, `calls` sends a request over a `link`, which keeps up a connection that `ssh` makes. There, `boot`
installs what `bundle` packs and starts the `server`, which has `login_node` perform each request. Both ends
are the same code, so what they say to each other needs no version.
"""
