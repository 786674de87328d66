{{- $ingress := .Values.dashboard.ingress }}
{{- if and .Values.dashboard.enabled $ingress.enabled }}
{{- if not $ingress.host }}
{{- fail "The dashboard's Ingress needs a name to answer to. Set dashboard.ingress.host." }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "layby.metadata" (list . "dashboard") | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - hosts: [{{ $ingress.host | quote }}]
      secretName: {{ . | quote }}
  {{- end }}
  rules:
    - host: {{ $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "layby.name" . }}-dashboard
                port: {name: http}
{{- end }}
