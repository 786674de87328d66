{{- range $name, $group := include "layby.groups" . | fromYaml }}
{{- $part := list $ (printf "worker-%s" $name) }}
{{- $file := dict "name" "LAYBY_LIVENESS_FILE" "value" "/tmp/layby-alive" }}
{{- $probe := list "sh" "-c" (printf "find \"$LAYBY_LIVENESS_FILE\" -mmin -%d | grep -q ." (int $group.stuckMinutes)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
spec:
  {{- if eq $group.autoscaling.kind "none" }}
  replicas: {{ int $group.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add $group.startupSeconds 300 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "layby.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "layby.podMetadata" $part | nindent 6 }}
    spec:
      terminationGracePeriodSeconds: {{ add $group.longestStepSeconds 60 }}
      {{- include "layby.pod" (list $ $group) | nindent 6 }}
      containers:
        - name: worker
          command:
            - layby
            - worker
            - {{ $group.module | default $.Values.module | quote }}
            - --name={{ $name }}
            - --pool={{ $group.pool }}
            - --concurrency={{ int $group.concurrency }}
            {{- with $group.lanes }}
            - {{ printf "--lanes=%s" (join "," .) | quote }}
            {{- end }}
          {{- include "layby.container" (list $ $group (list $file)) | nindent 10 }}
          # The pod is ready once this passes. No traffic comes to a worker, so it needs no readiness probe.
          startupProbe:
            exec:
              command: {{ toJson $probe }}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: {{ div (add1 $group.startupSeconds) 2 }}
          livenessProbe:
            exec:
              command: {{ toJson $probe }}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $group.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "layby.selector" $part | nindent 6 }}
{{- end }}
