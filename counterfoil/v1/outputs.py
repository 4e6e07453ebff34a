"""What a submission's record says of its outputs."""

from counterfoil.v1.purchase_pb2 import Output, Submission


def is_error_page(submission: Submission, output: Output) -> bool:
    """Version 0.1.0 stored whatever a link gave, so its records can have one in place of the medium."""
    is_medium = submission.request.kind in ("image", "video")
    is_page = output.media_type in ("text/html", "text/plain", "text/xml", "application/xml")
    has_such_a_name = output.url.partition("?")[0].endswith((".html", ".txt", ".xml", ".svg"))
    return bool(output.url) and is_medium and is_page and not has_such_a_name
