{{/*
`helm upgrade --reuse-values` renders this chart with an earlier chart's defaults, so a value that
was added later may be missing. Read such a value as `(.Values.parent).child`, with its default.

A parent chart's named templates replace ours, so none has a name that `helm create` gives.
*/}}

{{/* "true" unless `enabled` is false. It works even where a parent chart gives no `condition`. */}}
{{- define "lameduck.isEnabled" -}}
{{- if ne (toString .Values.enabled) "false" }}true{{ end -}}
{{- end }}

{{/* A scalar as text. Helm reads each number in a file as a float, and would print 2.024e+07. */}}
{{- define "lameduck.text" -}}
{{- if and (kindIs "float64" .) (eq (float64 .) (floor .)) }}{{ int64 . }}
{{- else if not (kindIs "invalid" .) }}{{ . }}
{{- end -}}
{{- end }}

{{/* A map of labels or annotations as JSON, with each value as text. */}}
{{- define "lameduck.textMap" -}}
{{- $texts := dict -}}
{{- range $key, $value := . }}{{ $_ := set $texts $key (include "lameduck.text" $value) }}{{ end -}}
{{- toJson $texts -}}
{{- end }}

{{- define "lameduck.defaultName" -}}
{{- ternary .Release.Name (printf "%s-lameduck" .Release.Name) (contains "lameduck" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "lameduck.objectName" -}}
{{- .Values.fullnameOverride | default (include "lameduck.defaultName" .) -}}
{{- end }}

{{/*
Given the root and whether it is a StatefulSet, the name of the controller's workload. A
StatefulSet's name becomes its pods' host names, which have no dot.
*/}}
{{- define "lameduck.workloadName" -}}
{{- $name := include "lameduck.objectName" (first .) -}}
{{- if last . }}{{ replace "." "-" $name }}{{ else }}{{ $name }}{{ end -}}
{{- end }}

{{/* "true" if the replicas copy each other's history. */}}
{{- define "lameduck.handsOver" -}}
{{- if ne (toString (.Values.handover).enabled) "false" }}true{{ end -}}
{{- end }}

{{/*
"true" if a ValidatingAdmissionPolicy keeps the controller's port-forwards to its own pods. It goes
by the version of Kubernetes, since `helm template` is told of no kinds and would leave the policy out.
*/}}
{{- define "lameduck.limitsPortForwards" -}}
{{- $isWanted := ne (toString (.Values.handover).admissionPolicy) "false" -}}
{{- if and $isWanted (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}true{{ end -}}
{{- end }}

{{/*
As JSON, this release's running Deployment if persistence has just been turned on, or its StatefulSet
if it has been turned off. Helm would delete that at once, before a new pod could copy its history.
Otherwise it is an empty object. With hostNetwork the old pods must go, to free their ports.
*/}}
{{- define "lameduck.replaced" -}}
{{- $replaced := dict -}}
{{- if and (include "lameduck.handsOver" .) .Release.IsUpgrade (not .Values.hostNetwork) -}}
{{- $wasStateful := not .Values.persistence.enabled -}}
{{- $name := include "lameduck.workloadName" (list . $wasStateful) -}}
{{- with lookup "apps/v1" (ternary "StatefulSet" "Deployment" $wasStateful) .Release.Namespace $name -}}
{{- $isOurs := deepEqual .spec.selector.matchLabels (include "lameduck.selector" $ | fromYaml) -}}
{{- if and $isOurs .spec.replicas (not .metadata.deletionTimestamp) }}{{ $replaced = . }}{{ end -}}
{{- end -}}
{{- end -}}
{{- toJson $replaced -}}
{{- end }}

{{/*
"true" if a replica on the node's network must check its callers' tokens. The old pods still must
during the upgrade that turns hostNetwork off.
*/}}
{{- define "lameduck.reviewsTokens" -}}
{{- $reviews := .Values.hostNetwork -}}
{{- range $kind := .Release.IsUpgrade | ternary (list "Deployment" "StatefulSet") list -}}
{{- $name := include "lameduck.workloadName" (list $ (eq $kind "StatefulSet")) -}}
{{- $live := lookup "apps/v1" $kind $.Release.Namespace $name -}}
{{- $reviews = or $reviews (dig "spec" "template" "spec" "hostNetwork" false $live) -}}
{{- end -}}
{{- if and $reviews (include "lameduck.handsOver" .) }}true{{ end -}}
{{- end }}

{{/* "true" if a guard that has an admission webhook is on. */}}
{{- define "lameduck.hasWebhooks" -}}
{{- $guards := .Values.guards -}}
{{- if or $guards.busyPods.enabled ($guards.autoFix).enabled ($guards.policy).enabled }}true{{ end -}}
{{- end }}

{{/*
Given the root, a guard's name and the values that its label may have, the fields that the auto-fix
and policy webhooks have in common. The policy guard gets longer, since it reads other objects.
*/}}
{{- define "lameduck.webhookFields" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
failurePolicy: Ignore
sideEffects: NoneOnDryRun
timeoutSeconds: {{ eq (index . 1) "policy" | ternary 5 3 }}
clientConfig:
  service: {name: {{ include "lameduck.admissionName" $root }}, namespace: {{ quote $root.Release.Namespace }}}
namespaceSelector:
  {{- with include "lameduck.text" $root.Values.watchNamespace }}
  matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
  {{- end }}
  matchExpressions:
    - {key: lameduck/{{ index . 1 }}, operator: In, values: {{ slice . 2 | toJson }}}
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, {{ quote $root.Release.Namespace }}]
{{- end }}

{{/*
Given the same, the webhook by which the controller tests that the API server reaches that guard. It
is called only for the controller's own dry-run eviction of a pod that does not exist.
*/}}
{{- define "lameduck.checkWebhook" -}}
- name: check.{{ index . 1 }}.lameduck
  {{- include "lameduck.webhookFields" . | nindent 2 }}
  rules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}
  objectSelector:
    matchLabels: {lameduck/webhook-check: {{ index . 1 }}}
{{- end }}

{{/*
The Service and Secret of all the webhooks, which keep the name that release 0.1.0 gave them. A
Service's name begins with a letter and has no dot.
*/}}
{{- define "lameduck.admissionName" -}}
{{- $name := include "lameduck.objectName" . | replace "." "-" -}}
{{- if regexMatch "^[0-9]" $name }}hold-{{ $name }}{{ else }}{{ $name }}-hold{{ end -}}
{{- end }}

{{/* For what is not namespaced, so that two releases of one name do not collide. */}}
{{- define "lameduck.clusterName" -}}
{{ include "lameduck.objectName" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "lameduck.webhookName" -}}
{{ include "lameduck.objectName" . }}.{{ .Release.Namespace }}
{{- end }}

{{/*
`history --cluster` finds the controller by the first two labels. The third keeps apart two aliases
of this chart in one release, which `fullnameOverride` names.
*/}}
{{- define "lameduck.selector" -}}
{{- $name := include "lameduck.objectName" . -}}
app.kubernetes.io/name: lameduck
app.kubernetes.io/component: controller
app.kubernetes.io/instance: {{ eq $name (include "lameduck.defaultName" .) | ternary .Release.Name $name | quote }}
{{- end }}

{{- define "lameduck.objectLabels" -}}
{{ include "lameduck.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "lameduck.metadata" -}}
name: {{ include "lameduck.objectName" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "lameduck.objectLabels" . | nindent 2 }}
{{- end }}

{{/* "true" on OpenShift, which picks each pod's user and groups from its namespace's range. */}}
{{- define "lameduck.isOpenShift" -}}
{{- if kindIs "bool" .Values.openShift }}{{ if .Values.openShift }}true{{ end }}
{{- else if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true
{{- end -}}
{{- end }}

{{/*
The port of the guards' webhooks. The firewall of a private GKE cluster lets the control plane
reach only 443 and 10250, and only root may listen on 443. But 10250 is the kubelet's on a node's
own address, and on the address of an EKS Fargate pod.
https://cert-manager.io/docs/installation/compatibility/
*/}}
{{- define "lameduck.admissionPort" -}}
{{- $port := (.Values.admission).port | default .Values.guards.busyPods.port | int -}}
{{- if and .Values.hostNetwork (eq $port 10250) -}}
{{- fail "With hostNetwork, port 10250 is the kubelet's. Set admission.port to another." -}}
{{- else if $port }}{{ $port }}
{{- else if or .Values.hostNetwork (contains "-eks" .Capabilities.KubeVersion.Version) }}9443
{{- else }}10250
{{- end -}}
{{- end }}

{{- define "lameduck.metricsPort" -}}
{{- .Values.metrics.port | default 9410 | int -}}
{{- end }}

{{/* "true" if other pods can reach the metrics. */}}
{{- define "lameduck.exposesMetrics" -}}
{{- if or (not .Values.hostNetwork) (.Values.exposeOnNode).metrics }}true{{ end -}}
{{- end }}

{{/* "true" if `history --cluster` can reach the history. */}}
{{- define "lameduck.sharesHistory" -}}
{{- if or (not .Values.hostNetwork) (.Values.exposeOnNode).history }}true{{ end -}}
{{- end }}

{{/* A duration that the schema accepts, such as 90, "90s" or "1m30s", as a number of seconds. */}}
{{- define "lameduck.seconds" -}}
{{- $total := 0 -}}
{{- range regexFindAll "[0-9]+[smh]?" (include "lameduck.text" .) -1 -}}
{{- $unit := get (dict "m" 60 "h" 3600) (regexFind "[mh]" .) | default 1 -}}
{{- $total = add $total (mul (atoi (regexFind "[0-9]+" .)) $unit) -}}
{{- end -}}
{{- $total -}}
{{- end }}

{{/* Given `guards.autoFix`, fail if one of its sleeps would not fit in `maxGrace`. */}}
{{- define "lameduck.checkSleeps" -}}
{{- $most := .maxGrace | default "10m" -}}
{{- $sleeps := dict "sleep" (.sleep | default "5s") -}}
{{- range $kind, $routes := .sleepFor -}}
{{- range $route, $sleep := $routes }}{{ $_ := set $sleeps (printf "sleepFor.%s.%s" $kind $route) $sleep }}{{ end -}}
{{- end -}}
{{- range $name, $sleep := $sleeps -}}
{{- if ge (atoi (include "lameduck.seconds" $sleep)) (atoi (include "lameduck.seconds" $most)) -}}
{{- fail (printf "guards.autoFix.%s (%v) must be shorter than guards.autoFix.maxGrace (%v), since a preStop sleep counts against the grace period. Shorten the sleep, or raise maxGrace." $name $sleep $most) -}}
{{- end -}}
{{- end -}}
{{- end }}
