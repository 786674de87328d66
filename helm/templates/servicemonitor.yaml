{{- if .Values.serviceMonitor.enabled }}
{{- if not .Values.dashboard.enabled }}
{{- fail "The dashboard serves the metrics that a ServiceMonitor collects. Set dashboard.enabled to true." }}
{{- end }}
{{- $part := list . "dashboard" }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "layby.metadata" $part | fromYaml) (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "layby.selector" $part | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        type: Bearer
        credentials:
          name: {{ include "layby.tokenSecret" . | quote }}
          key: LAYBY_DASHBOARD_TOKEN
{{- end }}
