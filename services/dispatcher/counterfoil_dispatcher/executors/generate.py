"""The request of an agent that is only a media model."""

import asyncio

from counterfoil.identity import canonical_json
from counterfoil.v1.submitter_pb2 import GenerateRequest
from counterfoil_dispatcher.peers import Peers, once_attached
from counterfoil_dispatcher.rules import pack
from counterfoil_dispatcher.rules.step import Step


async def generate_request(peers: Peers, step: Step, binding_id: str) -> GenerateRequest:
    _, params = pack.filled_for_agent(step)
    return GenerateRequest(
        binding_id=binding_id,
        session_id=step.workflow.session_id,
        provider=step.agent.provider or "",
        model=step.agent.generate or "",
        prompt=step.case.prompt.text,
        params_digest=await asyncio.to_thread(peers.artifacts.put, canonical_json(params)) if params else "",
        inputs={name: ref.digest for name, ref in step.inputs().items()},
        kind=step.trial.items[0].kind,
    )


async def greatest_cost(peers: Peers, step: Step, binding_id: str) -> int:
    """Of that request, with nothing sent. One that would be refused costs nothing."""
    wanted = await generate_request(peers, step, binding_id)
    wanted.check_only = True
    with once_attached():
        return int((await peers.submitter.Generate(wanted)).request.hold_micros)
