"""The five services as their caller holds them. `counterfoil.connect` makes one."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

import grpc

from counterfoil.artifacts.remote import RemoteArtifacts
from counterfoil.home import Home
from counterfoil.v1.dispatcher_pb2 import GetRunRequest, Run
from counterfoil.v1.dispatcher_pb2_grpc import DispatcherServiceStub
from counterfoil.v1.judge_pb2_grpc import JudgeServiceStub
from counterfoil.v1.ledger_pb2_grpc import LedgerServiceStub
from counterfoil.v1.review_pb2_grpc import ReviewServiceStub
from counterfoil.v1.run_pb2 import Manifest
from counterfoil.v1.submitter_pb2_grpc import SubmitterServiceStub


@dataclass(frozen=True)
class Connection:
    # With a deployment, the home keeps only logs and the exported runs.
    home: Home
    addresses: Mapping[str, str]
    ledger: LedgerServiceStub
    submitter: SubmitterServiceStub
    dispatcher: DispatcherServiceStub
    review: ReviewServiceStub
    # Through the dispatcher where the command needs that, and otherwise through the submitter.
    artifacts: RemoteArtifacts
    judge: JudgeServiceStub
    # By the service's name, for the further gRPC services that one hosts.
    channels: Mapping[str, grpc.Channel]
    # Set if the home is deleted. Whatever buys must then stop, since no record would keep it.
    home_lost: threading.Event
    # What a suggested command needs in order to find the same records, such as " --home DIR".
    flags: str = ""

    def get_run(self, run_id: str) -> Run:
        """By its id, or the start of one."""
        return self.dispatcher.GetRun(GetRunRequest(run_id=run_id)).run

    def manifest_of(self, run: Run) -> Manifest:
        return self.artifacts.read_record(run.manifest_digest, Manifest)
