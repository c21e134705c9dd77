"""The support agent in Pydantic AI."""

from pathlib import Path

from nixie_client import effect
from nixie_client.pydantic_ai import Guard
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired
from pydantic_ai.messages import ModelMessagesTypeAdapter

from tests.frameworks import tools
from tests.frameworks.model import NAME


class ErrorsAsText(AbstractCapability):
    """Swallows whatever a tool raises, as many apps do."""

    async def on_tool_execute_error(self, ctx, *, error, **_):
        return f"It failed: {error}"


@effect("charge")
def charge_with_context(ctx: RunContext[None], customer: str, cents: int) -> dict:
    """Charge the customer's card."""
    if cents > 1000 and not ctx.tool_call_approved:
        raise ApprovalRequired
    if cents < 0:
        raise ModelRetry("A charge is above zero.")
    return tools.post("charge", customer=customer, cents=cents)


charge_with_context.__name__ = "charge"


def agent(charge=tools.charge, mail=tools.mail, **options):
    return Agent(
        f"openai-chat:{NAME}",
        instructions=tools.INSTRUCTIONS,
        tools=[tools.find_order, charge, mail],
        capabilities=[Guard(), ErrorsAsText()],
        **options,
    )


def plain(customer):
    return agent().run_sync(tools.question(customer)).output


async def awaited(customer):
    return (await agent(mail=tools.async_mail).run(tools.question(customer))).output


async def streamed(customer):
    text = ""
    async with agent(mail=tools.async_mail).run_stream_events(tools.question(customer)) as events:
        async for event in events:
            if event.event_kind == "part_start" and event.part.part_kind == "text":
                text = event.part.content
            elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "text":
                text += event.delta.content_delta
    return text


async def with_run_stream(customer):
    async with agent(mail=tools.async_mail).run_stream(tools.question(customer)) as result:
        return "".join([text async for text in result.stream_text(delta=True)])


def with_run_stream_sync(customer):
    with agent().run_stream_sync(tools.question(customer)) as result:
        return "".join(result.stream_text(delta=True))


def with_approval(customer, approve=False):
    """A charge above 1,000 cents waits for approval, which a later process gives."""
    support = agent(charge=charge_with_context, output_type=[str, DeferredToolRequests])
    saved = Path(f"{customer}.json")
    if approve:
        history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes())
        waiting = [call for call in history[-2].parts + history[-1].parts if _is_charge(call)]
        approvals = DeferredToolResults(approvals={waiting[-1].tool_call_id: True})
        result = support.run_sync(message_history=history, deferred_tool_results=approvals)
    else:
        result = support.run_sync(tools.question(customer))
    saved.write_bytes(result.all_messages_json())
    return str(result.output)


def _is_charge(part):
    return part.part_kind == "tool-call" and part.tool_name == "charge"


agent()  # so that the forks find the provider's modules imported
