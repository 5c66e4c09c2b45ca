manifest: planner.yaml
cases:
  - name: each task of the plan is done once
    run: solve
    input: &goal {goal: Choose a drink.}
    stubs:
      planner:
        tasks:
          - {id: choice, task: Choose., needs: [tea, coffee]}
          - {id: tea, task: Describe tea., needs: []}
          - {id: coffee, task: Describe coffee., needs: []}
      worker: Done.
    expect:
      output: {choice: Done., tea: Done., coffee: Done.}
      calls: {planner: 1, worker: 3}

  - name: a plan with a cycle runs no task
    run: solve
    input: *goal
    stubs:
      planner:
        tasks:
          - {id: sound, task: Begin., needs: []}
          - {id: a, task: Follow b., needs: [b]}
          - {id: b, task: Follow a., needs: [a]}
    expect:
      error_code: FUNCTION_ERROR
      calls: {worker: 0}
