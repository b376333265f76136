import a2ad
from pydantic import BaseModel
from pydantic_ai import Agent, CallDeferred, RunContext
from pydantic_ai.models.test import TestModel


class Bill(BaseModel):
    euros: int


agent = Agent(TestModel(custom_output_args={"euros": 3}), output_type=Bill, deps_type=a2ad.Turn)


@agent.tool
async def note_caller(context: RunContext[a2ad.Turn]) -> None:
    await context.deps.artifact("caller", context.deps.caller)


@agent.tool_plain
def look_outside() -> str:
    raise CallDeferred
