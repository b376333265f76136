"""Streams, resumes and cancels tasks of the demo agent. Usage: python client.py HOST:PORT"""

import sys
import uuid

import a2a_pb2 as a2a
import grpc
from a2a_pb2_grpc import A2AServiceStub
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

VERSION = (("a2a-version", "1.0"),)


def say(text: str, task_id: str = "", wait: bool = True) -> a2a.SendMessageRequest:
    return a2a.SendMessageRequest(
        message=a2a.Message(
            message_id=str(uuid.uuid4()), task_id=task_id, role=a2a.ROLE_USER, parts=[a2a.Part(text=text)]
        ),
        configuration=a2a.SendMessageConfiguration(return_immediately=not wait),
    )


def state(status: a2a.TaskStatus) -> str:
    return a2a.TaskState.Name(status.state)


def error_info(error: grpc.RpcError) -> ErrorInfo:
    info = ErrorInfo()
    status = rpc_status.from_call(error) if isinstance(error, grpc.Call) else None
    if status is None or not any(detail.Unpack(info) for detail in status.details):
        raise error
    return info


def main(agent: A2AServiceStub) -> None:
    for event in agent.SendStreamingMessage(say("chunks 3"), metadata=VERSION):
        if event.HasField("artifact_update"):
            print("chunk:", event.artifact_update.artifact.parts[0].text.split()[0])
        elif event.HasField("status_update"):
            print("status:", state(event.status_update.status))

    task = agent.SendMessage(say("ask"), metadata=VERSION).task
    print("asked:", state(task.status))
    task = agent.SendMessage(say("echo hello", task.id), metadata=VERSION).task
    print("resumed:", state(task.status), task.artifacts[0].parts[0].text)

    task = agent.SendMessage(say("hold", wait=False), metadata=VERSION).task
    task = agent.CancelTask(a2a.CancelTaskRequest(id=task.id), metadata=VERSION)
    print("canceled:", state(task.status))

    try:
        agent.CancelTask(a2a.CancelTaskRequest(id=task.id), metadata=VERSION)
    except grpc.RpcError as error:
        info = error_info(error)
        print("cancel again:", info.reason, info.metadata["state"])


if __name__ == "__main__":
    with grpc.insecure_channel(sys.argv[1]) as channel:
        main(A2AServiceStub(channel))
