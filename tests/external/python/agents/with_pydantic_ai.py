import tools
from pydantic_ai import Agent, Tool

agent = Agent(
    "openai-chat:mock",
    description="Books tables.",
    system_prompt="Be brief.",
    tools=[Tool(tools.book_table, requires_approval=True), tools.shout, tools.nap, tools.grind],
)
