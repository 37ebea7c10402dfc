"""Saving memory on what one submission has in common with the next, which is nearly all."""

from typing import Any

from msgspec.structs import replace

from taskq_broker.model.submissions import Submission

_OFTEN_ALIKE = ("command", "name", "cwd", "submitted_from", "conditions", "stated", "setup")
# Maps are equal in any order, which can matter. So only the empty ones are shared.
_EMPTY: dict[str, Any] = {}


def share(submission: Submission, earlier: Submission) -> None:
    """It takes the objects of `earlier` in the place of equal ones of its own."""
    template, other = submission.template, earlier.spec
    spec = template.spec
    alike = {
        name: it for name in _OFTEN_ALIKE if (it := getattr(other, name)) == getattr(spec, name)
    }
    submission.template = replace(
        template,
        spec=replace(spec, env=spec.env or _EMPTY, options=spec.options or _EMPTY, **alike),
        sweep=template.sweep or _EMPTY,
        revisions=template.revisions or _EMPTY,
    )
    if submission.user == earlier.user:
        submission.user = earlier.user
    if submission.environment == earlier.environment:
        submission.environment = earlier.environment
