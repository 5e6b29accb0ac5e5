"""pytest's controller: the session that sees all of a target's tests, and each worker's link to it.

``session`` is the controller and ``link`` the worker's side. Each of the other modules holds both
sides of one plugin, or of one kind of data.
"""
