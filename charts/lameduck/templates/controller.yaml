{{- if include "lameduck.isEnabled" . }}
{{- $guard := .Values.guards.nodeShutdown -}}
{{- $aws := .Values.guards.aws -}}
{{- $busy := .Values.guards.busyPods -}}
{{- $hasWebhooks := include "lameduck.hasWebhooks" . -}}
{{- $stateful := .Values.persistence.enabled -}}
{{- $hasEmptyDir := and (not $stateful) (include "lameduck.isOpenShift" .) -}}
{{- $exposesMetrics := include "lameduck.exposesMetrics" . -}}
{{- $metricsPort := include "lameduck.metricsPort" . -}}
{{- $name := include "lameduck.workloadName" (list . $stateful) -}}
{{- $handsOver := include "lameduck.handsOver" . -}}
{{- $replaced := include "lameduck.replaced" . | fromJson -}}
{{- $annotations := dict -}}
{{- if $exposesMetrics -}}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" $metricsPort) -}}
{{- end -}}
{{- if $hasEmptyDir }}{{ $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "history" }}{{ end -}}
{{- /* The controller reads its config file once, so a change must replace its pods. */ -}}
{{- with .Values.config }}{{ $_ := set $annotations "checksum/config" (sha256sum .) }}{{ end -}}
{{- $annotations = include "lameduck.textMap" .Values.podAnnotations | fromJson | mergeOverwrite $annotations -}}
{{- if and $hasWebhooks (has (include "lameduck.admissionPort" .) (list $metricsPort "9411")) -}}
{{- fail "admission.port must differ from metrics.port, and from the history's 9411." -}}
{{- end }}
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" $stateful }}
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "lameduck.selector" . | nindent 6 }}
  {{- if $stateful }}
  serviceName: {{ quote $name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: history}
      spec:
        accessModes: [ReadWriteOnce]
        {{- if not (kindIs "invalid" .Values.persistence.storageClassName) }}
        storageClassName: {{ include "lameduck.text" .Values.persistence.storageClassName | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size | quote }}}
  {{- else if .Values.hostNetwork }}
  strategy:
    # A new pod may have no node until an old one has freed its ports.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "lameduck.objectLabels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ include "lameduck.textMap" . | fromJson | toYaml | nindent 8 }}{{ end }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "lameduck.objectName" . | quote }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      enableServiceLinks: false
      {{- if $handsOver }}
      # A pod that is deleted waits for up to three quarters of this for another to copy its history.
      terminationGracePeriodSeconds: {{ (.Values.handover).gracePeriodSeconds | default 120 | int }}
      {{- end }}
      priorityClassName: {{ include "lameduck.text" .Values.priorityClassName | quote }}
      nodeSelector: {{ include "lameduck.textMap" .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ include "lameduck.text" . | quote }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "lameduck.selector" . | nindent 14 }}
          {{- if not $stateful }}
          # Or in an upgrade an old pod could push both new ones onto one node.
          matchLabelKeys: [pod-template-hash]
          {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "lameduck.isOpenShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "{{ .Values.image.repository }}:{{ include "lameduck.text" .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [lameduck, controller]
          args:
            {{- if not .Values.hostNetwork }}
            - --address=
            {{- else if $exposesMetrics }}
            - --address=$(LAMEDUCK_POD_IP)
            {{- else }}
            - --address=127.0.0.1
            {{- end }}
            - --port={{ $metricsPort }}
            {{- if include "lameduck.sharesHistory" . }}
            - --share-history
            {{- end }}
            {{- if $handsOver }}
            {{- $labels := list }}
            {{- range $key, $value := include "lameduck.selector" . | fromYaml }}
            {{- $labels = append $labels (printf "%s=%s" $key $value) }}
            {{- end }}
            - --peers={{ join "," $labels }}
            - --peer-token=/var/run/secrets/lameduck/token
            {{- end }}
            {{- with $replaced }}
            - --replaces={{ .kind }}/{{ .metadata.name }}
            {{- end }}
            # With no volume, /history is the image's VOLUME: an emptyDir would hold up `kubectl drain`.
            - --db=/history/history.db
            {{- if not (or $stateful $hasEmptyDir) }}
            - --backup-db=/dev/shm/history.db
            {{- end }}
            - --retention={{ .Values.recorder.retention }}
            - --stuck-after={{ .Values.recorder.stuckAfter }}
            {{- with .Values.ownerLabel }}
            - {{ printf "--owner-label=%s" . | quote }}
            {{- end }}
            {{- with .Values.recorder.routingDelay }}
            - --routing-delay={{ . }}
            {{- end }}
            - --max-workloads={{ int64 .Values.metrics.maxWorkloads }}
            {{- if .Values.config }}
            - --config=/etc/lameduck/lameduck.toml
            {{- end }}
            {{- if $guard.enabled }}
            - --guard=node-shutdown{{ if $guard.dryRun }}=dry-run{{ end }}
            - --below-priority={{ int64 $guard.belowPriority }}
            {{- end }}
            {{- if $aws.enabled }}
            - --guard=aws{{ if $aws.dryRun }}=dry-run{{ end }}
            - {{ print "--aws-queue=" (required "guards.aws.queueUrl is needed" $aws.queueUrl) | quote }}
            - {{ print "--aws-cluster-name=" (include "lameduck.text" $aws.clusterName) | quote }}
            - --aws-unreachable-timeout={{ $aws.unreachableTimeout }}
            {{- range $aws.hooks }}
            - {{ print "--aws-hook=" (include "lameduck.text" .) | quote }}
            {{- end }}
            {{- if $aws.withoutHooks }}
            {{- if $aws.hooks }}{{ fail "Set guards.aws.hooks or guards.aws.withoutHooks, not both." }}{{ end }}
            - --aws-without-hooks
            {{- end }}
            {{- end }}
            {{- if $hasWebhooks }}
            - --admission-service={{ include "lameduck.admissionName" . }}
            - --admission-port={{ include "lameduck.admissionPort" . }}
            {{- end }}
            {{- if (.Values.guards.autoFix).enabled }}
            - --guard=auto-fix{{ if .Values.guards.autoFix.dryRun }}=dry-run{{ end }}
            - --auto-fix-webhook={{ include "lameduck.webhookName" . }}.auto-fix
            {{- with .Values.guards.autoFix.sleep }}
            - --auto-fix-sleep={{ . }}
            {{- end }}
            {{- range $value, $kind := dict "ingressClasses" "ingress-class" "gateways" "gateway" "loadBalancers" "load-balancer" }}
            {{- range $route, $sleep := get ($.Values.guards.autoFix.sleepFor | default dict) $value | default dict }}
            - {{ printf "--auto-fix-sleep-for=%s/%s=%v" $kind $route $sleep | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.guards.autoFix.maxGrace }}
            - --auto-fix-max-grace={{ . }}
            {{- end }}
            {{- if .Values.guards.autoFix.nearMisses }}
            - --auto-fix-near-misses
            {{- end }}
            {{- end }}
            {{- if (.Values.guards.policy).enabled }}
            - --guard=policy{{ if .Values.guards.policy.dryRun }}=dry-run{{ end }}
            - --policy-webhook={{ include "lameduck.webhookName" . }}.policy
            {{- end }}
            {{- if $busy.enabled }}
            - --guard=busy-pods{{ if $busy.dryRun }}=dry-run{{ end }}
            - --busy-webhook={{ include "lameduck.webhookName" . }}
            - --busy-max-hold={{ $busy.maxHold }}
            - --busy-unknown-hold={{ $busy.unknownHold }}
            - --busy-eviction-lapse={{ $busy.evictionLapse }}
            - --busy-poll={{ $busy.pollInterval }}
            {{- range $busy.trustedWebhooks }}
            - {{ print "--busy-trusted-webhook=" . | quote }}
            {{- end }}
            {{- end }}
            {{- with include "lameduck.text" .Values.watchNamespace }}
            - {{ print "--namespace=" . | quote }}
            {{- end }}
          env:
            - {name: LAMEDUCK_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: LAMEDUCK_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: LAMEDUCK_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if .Values.hostNetwork }}
            - {name: LAMEDUCK_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- end }}
            - {name: SQLITE_TMPDIR, value: /history}
            {{- with include "lameduck.text" .Values.webhook.secretName }}
            - name: LAMEDUCK_WEBHOOK_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ include "lameduck.text" $.Values.webhook.secretKey | quote }}}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          # With hostNetwork, the scheduler picks a node on which no other pod has these ports.
          ports:
            - {name: metrics, containerPort: {{ $metricsPort }}}
          {{- if and .Values.hostNetwork (or $handsOver (include "lameduck.sharesHistory" .)) }}
            - {name: history, containerPort: 9411}
          {{- end }}
          {{- if $hasWebhooks }}
            - {name: hold, containerPort: {{ include "lameduck.admissionPort" . }}}
          # The webhooks fail open, so it must answer for as long as it is routed to.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          readinessProbe:
            httpGet: {port: metrics, path: /readyz{{ if not $exposesMetrics }}, host: 127.0.0.1{{ end }}}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: metrics, path: /healthz{{ if not $exposesMetrics }}, host: 127.0.0.1{{ end }}}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          {{- if or $stateful $hasEmptyDir $handsOver .Values.config }}
          volumeMounts:
            {{- if or $stateful $hasEmptyDir }}
            - {name: history, mountPath: /history}
            {{- end }}
            {{- if $handsOver }}
            - {name: peer-token, mountPath: /var/run/secrets/lameduck, readOnly: true}
            {{- end }}
            {{- if .Values.config }}
            - {name: config, mountPath: /etc/lameduck, readOnly: true}
            {{- end }}
          {{- end }}
      {{- if or $hasEmptyDir $handsOver .Values.config }}
      volumes:
        {{- if $hasEmptyDir }}
        # OpenShift's runtime, CRI-O, gives an image's VOLUME no storage.
        - {name: history, emptyDir: {}}
        {{- end }}
        {{- if $handsOver }}
        - name: peer-token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: lameduck-handover}
        {{- end }}
        {{- if .Values.config }}
        - name: config
          configMap: {name: {{ include "lameduck.objectName" . | quote }}}
        {{- end }}
      {{- end }}
{{- with $replaced }}
---
# It runs on unchanged until a new pod has its history and scales it to 0. The next upgrade removes it.
apiVersion: apps/v1
kind: {{ .kind }}
metadata:
  name: {{ quote .metadata.name }}
  namespace: {{ quote .metadata.namespace }}
  labels: {{ toJson .metadata.labels }}
spec: {{ toJson .spec }}
{{- end }}
{{- if .Values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "lameduck.metadata" . | nindent 2 }}
data:
  lameduck.toml: {{ toJson .Values.config }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "lameduck.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lameduck.selector" . | nindent 6 }}
{{- end }}
