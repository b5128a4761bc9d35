"""Puts a task on Proctor's board, hands it to a worker, and watches until it comes to rest.

Usage: PROCTOR_TOKEN=... python client.py ADDRESS REPOSITORY TITLE COMMAND
"""

import os
import sys

import grpc
from proctor.v1 import board_pb2, board_pb2_grpc, card_pb2, supervisor_pb2, supervisor_pb2_grpc

AT_REST = {"done", "failed", "blocked", "cancelled", "waiting"}


def main(address: str, repository: str, title: str, command: str) -> int:
    channel = grpc.insecure_channel(address)  # Beyond loopback, use grpc.secure_channel.
    board = board_pb2_grpc.BoardServiceStub(channel)
    supervisor = supervisor_pb2_grpc.SupervisorServiceStub(channel)
    token = (("authorization", f"Bearer {os.environ['PROCTOR_TOKEN']}"),)
    caller = supervisor_pb2.Caller(cwd=repository)

    create = board_pb2.CreateCardRequest(caller=caller, card=card_pb2.Card(title=title))
    task = board.CreateCard(create, metadata=token).card.id
    submit = supervisor_pb2.SubmitRequest(caller=caller, tasks=[task], commands=[command])
    supervisor.Submit(submit, metadata=token)

    watch = board_pb2.WatchRequest(caller=caller, task=task, after=0)
    for response in board.Watch(watch, metadata=token):
        print(response.event.seq, response.event.kind)
        if response.event.kind in AT_REST:
            break

    get = board_pb2.GetCardRequest(caller=caller, id=task)
    card = board.GetCard(get, metadata=token).details.card
    print(card.result.branch or "\n".join(reason.message for reason in card.reasons))
    return 0 if card.state == "done" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
