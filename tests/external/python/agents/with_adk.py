import tools
from google.adk.agents import Agent
from google.adk.integrations.openai import OpenAILlm
from google.adk.tools import FunctionTool

agent = Agent(
    name="waiter",
    description="Books tables.",
    instruction="Be brief.",
    model=OpenAILlm(model="mock"),
    tools=[FunctionTool(tools.book_table, require_confirmation=True), tools.shout, tools.nap, tools.grind],
)
