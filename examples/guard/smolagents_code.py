from smolagents import CodeAgent, tool

import halfhalt


def ask(model, tools, prompt):
    with halfhalt.execution("helper", prompt=prompt) as run:

        def nudge(step):
            run.check_cancel()
            if not step.is_final_answer and (nudges := run.take_nudges()):
                step.observations = "\n\n".join([step.observations or "", *nudges])

        bound = [tool(halfhalt.bind(halfhalt.tool(fn))) for fn in tools]
        return CodeAgent(model=model, tools=bound, step_callbacks=[nudge], verbosity_level=-1).run(prompt)
