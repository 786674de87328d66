"""An Agents SDK agent whose scripted model calls three tools at once, then answers."""

from agents import Agent, Runner, function_tool

from layby import AsyncContext, Layby
from layby.integrations.openai_agents import durable
from tests.support.agents.scripted_openai import Scripted, call, say
from tests.support.ledger import Ledger

app = Layby()


async def respond(outputs):
    label = "answer" if outputs else "plan"
    with Ledger().step(label):
        await Ledger().async_barrier(label)
    return [say("".join(outputs))] if outputs else [call("write", f"call-{name}", name=name) for name in "abc"]


@function_tool
def write(name: str) -> str:
    with Ledger().step(name):
        Ledger().barrier(name)
    return name.upper()


writer = durable(Agent("writer", model=Scripted(respond), tools=[write]))


@app.agent(lane="main")
async def job(ctx: AsyncContext) -> str:
    return (await Runner.run(writer, "go")).final_output
