"""Deployments that an earlier release created."""

from layby.control.deployment import identify


def stay_at_format_1(deployment):
    """Call it before anything else has used the deployment."""
    identify(deployment.store, 1)
    assert deployment.format == 1
