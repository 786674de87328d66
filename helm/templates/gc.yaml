{{- if .Values.gc.enabled }}
{{- $command := list "layby" "gc" (printf "--older-than=%s" .Values.gc.olderThan) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "layby.metadata" (list . "gc") | nindent 2 }}
spec:
  schedule: {{ .Values.gc.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          {{- include "layby.podMetadata" (list . "gc") | nindent 10 }}
        spec:
          {{- include "layby.jobPod" (list . "gc" $command) | nindent 10 }}
{{- end }}
