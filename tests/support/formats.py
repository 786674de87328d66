"""Makes a deployment use format 1, as one that an earlier release created does."""

from layby.control.deployment import identify


def stay_at_format_1(deployment):
    """Call this before anything else has used the deployment."""
    identify(deployment.store, 1)
    assert deployment.format == 1
