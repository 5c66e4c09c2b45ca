functions:
  # Idempotent, so after a crash or a wait it runs again and gets finished tasks from the journal.
  run_plan: {run: "plan.py:run_plan", idempotent: true}

agents:
  planner:
    instructions: |
      Split the goal into at most four small writing tasks. Give each a short id. In "needs",
      list the ids of the tasks whose results it uses. The last task puts the result together.

      For the goal "Compare two bicycles" a good plan is:
      {"tasks": [{"id": "road", "task": "Describe a road bicycle.", "needs": []},
      {"id": "city", "task": "Describe a city bicycle.", "needs": []},
      {"id": "compare", "task": "Compare the two bicycles.", "needs": ["road", "city"]}]}
    input_schema: {goal: string}
    prompt: "Goal: ${{ input.goal }}"
    output_schema:
      tasks:
        type: array
        minItems: 1
        maxItems: 8
        items:
          fields: {id: string, task: string, needs: [string]}
    settings: {temperature: 0}

  worker:
    instructions: Do the task in at most two sentences. Use the earlier results, if there are any.
    input_schema: {task: string, earlier: object}
    prompt: |
      Earlier results: ${{ input.earlier }}
      Task: ${{ input.task }}
    settings: {temperature: 0}

workflows:
  solve:
    description: Plans the tasks for a goal, and runs each once those that it needs are done.
    input_schema: {goal: string}
    steps:
      - id: plan
        call: planner
        input:
          goal: ${{ input.goal }}
      - id: results
        call: run_plan
        input:
          tasks: ${{ steps.plan.tasks }}
