"""The practice agent, asking for sound and in the case's own words."""

from counterfoil_practice import agent

plain_plan = agent.make_plan


def make_plan(task, item, camera):
    plan = plain_plan(task, item, camera)
    plan["body"]["generate_audio"] = True
    plan["body"]["prompt"] += f" For {task['step']}."
    return plan


agent.make_plan = make_plan
agent.take_turn(agent.read_task(), "slow push in")
