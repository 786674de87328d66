{{- $pod := include "layby.podMetadata" (list . "doctor") | fromYaml }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
apiVersion: v1
kind: Pod
metadata:
  {{- merge (include "layby.metadata" (list . "doctor") | fromYaml) (dict "annotations" $hook) $pod | toYaml | nindent 2 }}
spec:
  {{- include "layby.jobPod" (list . "doctor" (list "layby" "doctor")) | nindent 2 }}
