from google.adk import Context, Workflow
from google.adk.events import RequestInput
from google.genai import types


def ask():
    yield RequestInput(message="For whom?")


async def greet(ctx: Context, node_input: str):
    await ctx.save_artifact("card.png", types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png"))
    return {"guest": node_input}


agent = Workflow(name="greeter", edges=[("START", ask, greet)])
