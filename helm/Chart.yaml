apiVersion: v2
name: layby
description: Workers for long agents that can be paused, drained and replaced without losing a step.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
