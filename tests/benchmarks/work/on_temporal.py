import asyncio
import os
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def step() -> float:
    return time.time()


@workflow.defn(name="work")
class Work:
    @workflow.run
    async def run(self) -> float:
        limit = timedelta(minutes=10)
        called = [
            await workflow.execute_activity(step, start_to_close_timeout=limit) for _ in range(3)
        ]
        return min(called)


async def main():
    client = await Client.connect(os.environ["PEER_URL"])
    worker = Worker(
        client,
        task_queue="work",
        workflows=[Work],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    print("ready", flush=True)
    await worker.run()


if __name__ == "__main__":
    asyncio.run(main())
