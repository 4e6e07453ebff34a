"""`kubernetes` in counterfoil.yaml: agents run as Jobs, and not on this machine."""

from typing import Annotated

from pydantic import Field, StringConstraints

from counterfoil.documents.document import Document
from counterfoil.documents.text_forms import Form

Image = Annotated[
    str, StringConstraints(max_length=500), Form(r"^[!-~]+$", "an image's name, with no spaces")
]
_Quantity = Annotated[
    str, Form(r"^\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?$", "a Kubernetes quantity, such as 500m or 2Gi")
]


class Cluster(Document):
    image: Image
    """For agents that name none. It has Counterfoil in /opt/counterfoil."""
    namespace: Annotated[
        str,
        Form(
            r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", "at most 63 lower-case letters, digits and inner hyphens"
        ),
    ] = "counterfoil-agents"
    cpu: _Quantity = "500m"
    """What each pod asks for."""
    memory: _Quantity = "1Gi"
    """What each pod asks for, and the most that it may use."""
    disk: _Quantity = "4Gi"
    """The most that its workspace, home and temporary files may take."""
    start_seconds: float = Field(600, gt=0, le=86_400)
    """How long a pod may take to be scheduled and to start."""
