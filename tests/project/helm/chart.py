"""Runs helm on the chart, away from the developer's own clusters and settings."""

import json
import os
import subprocess

import yaml

from tests.support.fleet import ROOT
from tests.support.servers import program

CHART = ROOT / "helm"
COMPONENT = "app.kubernetes.io/component"


def helm(*arguments, values=None, kubeconfig=os.devnull, exit_code=0):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HELM_", "KUBERNETES_"))}
    done = subprocess.run(
        [program("helm"), *map(str, arguments), *([] if values is None else ["--values", "-"])],
        input=json.dumps(values),
        env={**env, "KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": os.environ["LAYBY_HOME"], "NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done


def render(values, release="shop"):
    """The chart's objects, by kind and name."""
    text = helm("template", release, CHART, "--namespace", "agents", values=values).stdout
    objects = [each for each in yaml.safe_load_all(text) if each]
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    assert len(by_name) == len(objects)
    return by_name


def pod_of(thing):
    """The pod that an object is or makes, if any."""
    if thing["kind"] == "Pod":
        return thing
    spec = thing.get("spec", {})
    return spec.get("jobTemplate", {}).get("spec", spec).get("template")


def container_of(thing):
    [container] = pod_of(thing)["spec"]["containers"]
    return container
