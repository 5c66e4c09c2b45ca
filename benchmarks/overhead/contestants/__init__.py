"""One module for each contestant. It has those of these async context managers that it can do:

    chain(steps, folder)        yields run(): 0, incremented by each step in turn
    fan_out(items, folder)      yields run(numbers): each one incremented, in any order
    agent(model, folder, url)   yields run(prompt): the answer of `model`, or of the one at `url`
    stream()                    yields run(prompt): the chunks of `work.chunks`, heard one by one

With a `folder`, each step is durable in SQLite there (WAL, FULL) before the next. What only one
workload needs is imported there, so that it adds nothing to the memory of the others.
"""
