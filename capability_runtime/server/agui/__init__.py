"""Serves public capabilities over AG-UI, the protocol that agent front ends use.

`request` reads the body, `thread` finds or starts its run, and `translation` converts its events.
"""
