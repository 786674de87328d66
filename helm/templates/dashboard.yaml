{{- if .Values.dashboard.enabled }}
{{- $part := list . "dashboard" }}
{{- $secret := include "layby.tokenSecret" . }}
{{- $token := dict "name" "LAYBY_DASHBOARD_TOKEN" "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" "LAYBY_DASHBOARD_TOKEN")) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
spec:
  replicas: {{ int .Values.dashboard.replicas }}
  selector:
    matchLabels:
      {{- include "layby.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "layby.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "layby.pod" (list . .Values.dashboard) | nindent 6 }}
      containers:
        - name: dashboard
          command: [layby, dashboard, --host=0.0.0.0, --port=8000]
          {{- include "layby.container" (list . .Values.dashboard (list $token)) | nindent 10 }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
---
apiVersion: v1
kind: Service
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
spec:
  type: {{ .Values.dashboard.service.type }}
  ports:
    - {name: http, port: {{ int .Values.dashboard.service.port }}, targetPort: http}
  selector:
    {{- include "layby.selector" $part | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "layby.selector" $part | nindent 6 }}
{{- if not .Values.dashboard.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
data:
  LAYBY_DASHBOARD_TOKEN: {{ include "layby.keptOrRandom" (list . $secret "LAYBY_DASHBOARD_TOKEN") }}
{{- end }}
{{- end }}
