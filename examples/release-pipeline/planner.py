"""An A2A client that tests a commit and deploys it. a2a_pb2* are generated from proto/a2a.proto."""

import uuid
from collections.abc import Callable
from typing import Any

import a2a_pb2 as a2a
import grpc
from a2a_pb2_grpc import A2AServiceStub
from google.protobuf.json_format import MessageToDict

RUNNER, DEPLOYER = "test-runner", "deployer"

# A client that waits only for COMPLETED and FAILED hangs on the other two.
TERMINAL = {a2a.TASK_STATE_COMPLETED, a2a.TASK_STATE_FAILED, a2a.TASK_STATE_REJECTED, a2a.TASK_STATE_CANCELED}
INTERRUPTED = {a2a.TASK_STATE_INPUT_REQUIRED, a2a.TASK_STATE_AUTH_REQUIRED}


class Planner:
    """One conversation with both agents. `answer` is given each interrupted task, and returns the reply."""

    def __init__(self, channel: grpc.Channel, answer: Callable[[a2a.Task], str]) -> None:
        self.stub = A2AServiceStub(channel)
        self.answer = answer
        self.context_id = str(uuid.uuid4())

    def release(self, name: str, environment: str = "", retries: a2a.Task | None = None) -> a2a.Task:
        """Deploys the commit if its tests pass. Returns the test run, for a later call to retry."""
        tests = self.finish(RUNNER, self.start(RUNNER, name, retries))
        if tests.status.state != a2a.TASK_STATE_COMPLETED:
            print("planner: release stopped: the tests did not finish")
            return tests

        # COMPLETED says that the tests ran, not that they passed.
        summary = data_of(artifact(tests, "summary.json"))
        failed, passed = int(summary.get("failed", 0)), int(summary.get("passed", 0))
        if failed or not passed:
            print(f"planner: release stopped: {failed} failed, {passed} passed")
            return tests
        print(f"planner: release goes on: {failed} failed, {passed} passed")

        # The hash that was tested, since a branch may have moved by now.
        commit = summary["commit"]
        task = self.finish(DEPLOYER, self.start(DEPLOYER, f"{commit} {environment}".strip()))
        alternative = data_of(task.status.message).get("alternative")
        if task.status.state == a2a.TASK_STATE_REJECTED and alternative:
            self.finish(DEPLOYER, self.start(DEPLOYER, f"{commit} {alternative}", retries=task))
        return tests

    def start(self, agent: str, text: str, retries: a2a.Task | None = None) -> a2a.Task:
        # A finished task takes no more messages, so a retry is a new task that names the old one.
        print(f"planner: {'retry' if retries else 'new task'} for {agent}: {text}")
        return self.send(agent, text, a2a.Message(reference_task_ids=[retries.id] if retries else []))

    def reply(self, agent: str, task: a2a.Task) -> a2a.Task:
        text = self.answer(task)
        print(f"planner: reply to {agent}: {text}")
        return self.send(agent, text, a2a.Message(task_id=task.id))

    def send(self, agent: str, text: str, message: a2a.Message) -> a2a.Task:
        message.message_id, message.context_id = str(uuid.uuid4()), self.context_id
        message.role = a2a.ROLE_USER
        message.parts.add(text=text)
        request = a2a.SendMessageRequest(tenant=agent, message=message)
        request.configuration.return_immediately = True
        return self.stub.SendMessage(request).task

    def get(self, agent: str, task: a2a.Task) -> a2a.Task:
        return self.stub.GetTask(a2a.GetTaskRequest(tenant=agent, id=task.id))

    def finish(
        self, agent: str, task: a2a.Task, until: Callable[[a2a.Task], bool] = lambda _: False
    ) -> a2a.Task:
        """Follows the task and answers its questions, until it has ended or `until` holds."""
        events = self.stub.SubscribeToTask(a2a.SubscribeToTaskRequest(tenant=agent, id=task.id))
        try:
            for event in events:
                task = merge(task, event)
                if task.status.state in TERMINAL or until(task):
                    break
                if task.status.state in INTERRUPTED:
                    print(f"{agent}: {describe(task)}")
                    self.reply(agent, task)
        except grpc.RpcError as error:
            # A task that has already ended cannot be subscribed to.
            task = self.get(agent, task)
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION or task.status.state not in TERMINAL:
                raise
        finally:
            events.cancel()
        print(f"{agent}: {describe(task)}")
        return task

    def cancel(self, agent: str, task: a2a.Task) -> a2a.Task:
        try:
            task = self.stub.CancelTask(a2a.CancelTaskRequest(tenant=agent, id=task.id))
            verdict = "accepted"
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                raise
            # The refusal has three causes, and each calls for a different next step.
            task = self.get(agent, task)
            if task.status.state == a2a.TASK_STATE_CANCELED:
                verdict = "refused, it was canceled earlier"
            elif task.status.state in TERMINAL:
                verdict = "refused, it ended first"
            else:
                verdict = "refused, it is still running"
        print(f"planner: cancel {verdict}: {state_of(task)}")
        return task


def merge(task: a2a.Task, event: a2a.StreamResponse) -> a2a.Task:
    """A stream is a snapshot of the task, and then changes to it."""
    if event.HasField("task"):
        return event.task
    if event.HasField("status_update"):
        task.status.CopyFrom(event.status_update.status)
    elif event.HasField("artifact_update"):
        update = event.artifact_update
        known = next((one for one in task.artifacts if one.artifact_id == update.artifact.artifact_id), None)
        if known and update.append:
            known.parts.extend(update.artifact.parts)
        else:
            (known or task.artifacts.add()).CopyFrom(update.artifact)
    return task


def artifact(task: a2a.Task, name: str) -> a2a.Artifact:
    return next((one for one in task.artifacts if one.name == name), a2a.Artifact())


def text_of(holder: a2a.Message | a2a.Artifact) -> str:
    return "".join(part.text for part in holder.parts)


def data_of(holder: a2a.Message | a2a.Artifact) -> dict[str, Any]:
    return next((MessageToDict(part.data.struct_value) for part in holder.parts if part.HasField("data")), {})


def state_of(task: a2a.Task) -> str:
    return a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_")


def describe(task: a2a.Task) -> str:
    return " ".join([state_of(task), *text_of(task.status.message).split()])
