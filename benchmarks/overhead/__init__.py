"""What the runtime itself costs, beside its peers. See `python -m benchmarks.overhead --help`.

`workloads` says what is measured and `work` is what everyone is given to do. Each of `contestants`
does it in its own way, `trials` times and checks one go, and `processes` gives each go a process.
`comparison`, `growth` and `endurance` make the three tables.
"""
