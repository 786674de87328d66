{{- if .Values.networkPolicy.enabled }}
{{- $release := include "layby.selector" (list . "") }}
# Nothing comes in, except where a policy below allows it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "layby.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $release | nindent 6 }}
  {{- with .Values.networkPolicy.egress }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - to:
        - podSelector:
            matchLabels:
              {{- $release | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- else }}
  policyTypes: [Ingress]
  {{- end }}

{{- $callers := dict }}
{{- /* A rule with an empty `from` would let everyone in. */}}
{{- if and .Values.dashboard.enabled .Values.networkPolicy.dashboardFrom }}
{{- $_ := set $callers "dashboard" (list "http" .Values.networkPolicy.dashboardFrom) }}
{{- end }}
{{- if .Values.trial.enabled }}
{{- $ours := list (dict "podSelector" (dict "matchLabels" (fromYaml $release))) }}
{{- $_ := merge $callers (dict "redis" (list "redis" $ours) "s3" (list "s3" $ours)) }}
{{- end }}
{{- range $component, $rule := $callers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "layby.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "layby.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ first $rule }}
      from:
        {{- toYaml (last $rule) | nindent 8 }}
{{- end }}
{{- end }}
