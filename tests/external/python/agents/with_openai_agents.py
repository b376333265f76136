import tools
from agents import Agent, OpenAIChatCompletionsModel, function_tool
from openai import AsyncOpenAI

agent = Agent(
    name="waiter",
    handoff_description="Books tables.",
    instructions="Be brief.",
    model=OpenAIChatCompletionsModel("mock", AsyncOpenAI()),
    tools=[
        function_tool(tools.book_table, needs_approval=True),
        *map(function_tool, [tools.shout, tools.nap, tools.grind]),
    ],
)
