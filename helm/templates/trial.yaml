{{- if .Values.trial.enabled }}
{{- if or .Values.broker.url .Values.broker.coordinatorUrl .Values.store.url .Values.store.endpoint }}
{{- fail "trial.enabled brings servers of its own. Turn it off, or leave broker and store empty." }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "layby.metadata" (list . "trial") | nindent 2 }}
data:
  password: {{ include "layby.keptOrRandom" (list . (printf "%s-trial" (include "layby.name" .)) "password") }}

{{- range $server, $port := dict "redis" 6379 "s3" 8333 }}
{{- $part := list $ $server }}
{{- $own := get $.Values.trial $server }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
spec:
  ports:
    - {name: {{ $server }}, port: {{ $port }}, targetPort: {{ $server }}}
  selector:
    {{- include "layby.selector" $part | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "layby.metadata" $part | nindent 2 }}
spec:
  serviceName: {{ include "layby.name" $ }}-{{ $server }}
  selector:
    matchLabels:
      {{- include "layby.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "layby.podLabels" $part | nindent 8 }}
    spec:
      {{- include "layby.anyPod" $ | nindent 6 }}
      volumes:
        - name: tmp
          emptyDir: {}
      containers:
        - name: {{ $server }}
          image: {{ $own.image | quote }}
          securityContext:
            {{- toYaml $.Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml ($own.resources | default dict) | nindent 12 }}
          env:
            {{- include "layby.trialCredentials" $ | nindent 12 }}
          ports:
            - {name: {{ $server }}, containerPort: {{ $port }}}
          {{- if eq $server "redis" }}
          # Redis keeps nothing on disk: Layby fills an empty Redis from the store.
          command: [redis-server, --bind, 0.0.0.0, --port, "6379", --save, "", --requirepass, $(AWS_SECRET_ACCESS_KEY)]
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          {{- else }}
          # SeaweedFS makes the bucket at the first write. Its other services ask for no password, so they use loopback.
          command:
            - weed
            - server
            - -dir=/data
            - -ip=127.0.0.1
            - -master.peers=none
            - -master.volumeSizeLimitMB=64
            - -volume.max=0
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port=8333
            - -s3.port.iceberg=0
          readinessProbe:
            httpGet: {path: /healthz, port: s3}
            # SeaweedFS answers the probe sooner, but delays writes for its first 15 seconds.
            initialDelaySeconds: 15
            periodSeconds: 2
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $own.size | quote }}}
          {{- end }}
{{- end }}
{{- end }}
