# The project has a test that fails on purpose.
collect_ignore = ["project"]
