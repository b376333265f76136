"""CI's A2A client for the planner. a2a_pb2* are generated from proto/a2a.proto."""

import uuid

import a2a_pb2 as a2a
import grpc
from a2a_pb2_grpc import A2AServiceStub
from google.protobuf.json_format import MessageToDict

PLANNER, RUNNER, DEPLOYER = "planner", "test-runner", "deployer"

# A planner's task and its children, by agent.
Tree = dict[str, a2a.Task]


class Client:
    def __init__(self, channel: grpc.Channel, token: str) -> None:
        self.stub = A2AServiceStub(channel)
        self.headers = (("authorization", f"Bearer {token}"),)

    def send(self, text: str, task_id: str = "", agent: str = PLANNER, waits: bool = True) -> a2a.Task:
        """If it waits, this returns when the task has ended, or it or a child has a question."""
        print(f"ci: {text}")
        message = a2a.Message(message_id=str(uuid.uuid4()), role=a2a.ROLE_USER, task_id=task_id)
        message.parts.add(text=text)
        request = a2a.SendMessageRequest(tenant=agent, message=message)
        request.configuration.return_immediately = not waits
        task = self.stub.SendMessage(request, metadata=self.headers).task
        if waits:
            print(f"{agent}: {describe(task)}")
        return task

    def get(self, task_id: str, agent: str = PLANNER) -> a2a.Task:
        return self.stub.GetTask(a2a.GetTaskRequest(tenant=agent, id=task_id), metadata=self.headers)

    def tree(self, root: a2a.Task) -> Tree:
        tree = {PLANNER: self.get(root.id)}
        for child in MessageToDict(tree[PLANNER].metadata).get("a2ad.children", []):
            tree[child["agent"]] = self.get(child["id"], child["agent"])
        return tree

    def follow(self, root: a2a.Task) -> None:
        """Waits for the end. A subscription lasts through questions, whoever answers them."""
        request = a2a.SubscribeToTaskRequest(tenant=PLANNER, id=root.id)
        try:
            for _ in self.stub.SubscribeToTask(request, metadata=self.headers):
                pass
        except grpc.RpcError as error:
            # A task that has ended takes no subscriber.
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                raise
        print(f"{PLANNER}: {describe(self.get(root.id))}")

    def cancel(self, root: a2a.Task) -> None:
        """Returns when the whole tree has ended."""
        try:
            self.stub.CancelTask(a2a.CancelTaskRequest(tenant=PLANNER, id=root.id), metadata=self.headers)
            print("cancel accepted")
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                raise
            # The task's state tells whether it was canceled earlier, or ended first.
            print(f"cancel refused: {state_of(self.get(root.id))}")


def artifact(task: a2a.Task, name: str) -> a2a.Artifact:
    return next((one for one in task.artifacts if one.name == name), a2a.Artifact())


def text_of(holder: a2a.Message | a2a.Artifact) -> str:
    return "".join(part.text for part in holder.parts)


def state_of(task: a2a.Task) -> str:
    return a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_")


def describe(task: a2a.Task) -> str:
    return " ".join([state_of(task), *text_of(task.status.message).split()])
