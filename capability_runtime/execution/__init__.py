"""Runs capabilities. Every call, from a host, a step or a model, goes through `invoke`.

A failure and a wait travel upwards as results. Only what ends the whole run, such as a tripped
guard, is an exception, and `Run.halt` makes sure that nothing can swallow it.
"""
