{{- if include "lameduck.isEnabled" . }}
{{- $guard := .Values.guards.nodeShutdown -}}
{{- $aws := .Values.guards.aws -}}
{{- $hasWebhooks := include "lameduck.hasWebhooks" . -}}
{{- $busy := .Values.guards.busyPods }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "lameduck.metadata" . | nindent 2 }}
  annotations: {{ include "lameduck.textMap" .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "lameduck.clusterName" . | quote }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
rules:
  # The recorder.
  - {apiGroups: [""], resources: [pods, events, nodes], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  # Who a pod's clients are.
  - {apiGroups: [""], resources: [services, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes], verbs: [list, watch]}
  - {apiGroups: [route.openshift.io], resources: [routes], verbs: [list, watch]}
  - {apiGroups: [traefik.io], resources: [ingressroutes], verbs: [list, watch]}
  - {apiGroups: [projectcontour.io], resources: [httpproxies], verbs: [list, watch]}
  - {apiGroups: [networking.istio.io], resources: [virtualservices], verbs: [list, watch]}
  - {apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings], verbs: [list, watch]}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors, podmonitors], verbs: [list, watch]}
  # The labels that name a workload's owner.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  # Its Events, and the UID of the workload that each is about.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [get, create, patch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
  {{- if include "lameduck.reviewsTokens" . }}
  # On the node's loopback, a replica gives its history only to a caller with its own account's token.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- end }}
  {{- if and .Values.hostNetwork (include "lameduck.isOpenShift" .) }}
  # OpenShift's default constraints refuse the host's network.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork-v2]
    verbs: [use]
  {{- end }}
  {{- if $guard.enabled }}
  # The node-shutdown guard.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  {{- if not $guard.dryRun }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- end }}
  {{- if and $aws.enabled (not $aws.dryRun) }}
  # The aws guard.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  {{- end }}
  {{- if (.Values.guards.autoFix).enabled }}
  # The auto-fix guard, and its check that the API server reaches it. No pod has that name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ printf "%s.auto-fix" (include "lameduck.webhookName" .) | quote }}]
    verbs: [get, list, patch]
  - {apiGroups: [""], resources: [pods/eviction], resourceNames: [lameduck-webhook-check-auto-fix], verbs: [create]}
  # Whether a pod has other replicas to take its clients.
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
  {{- end }}
  {{- if (.Values.guards.policy).enabled }}
  # The policy guard, and its check that the API server reaches it. No pod has that name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ printf "%s.policy" (include "lameduck.webhookName" .) | quote }}]
    verbs: [get, patch]
  - {apiGroups: [""], resources: [pods/eviction], resourceNames: [lameduck-webhook-check-policy], verbs: [create]}
  # What bears on the object that is applied, and the revisions that show a rollback.
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
  {{- if (.Values.guards.autoFix).enabled }}
  # Whether the auto-fix guard will mend a fault.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ printf "%s.auto-fix" (include "lameduck.webhookName" .) | quote }}]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  {{- if $busy.enabled }}
  # The busy-pods guard.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  # Its check that the API server reaches it: a dry-run eviction of a pod that does not exist.
  - {apiGroups: [""], resources: [pods/eviction], resourceNames: [lameduck-webhook-check], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  # Whether another webhook may have refused a removal that the guard holds.
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ include "lameduck.webhookName" . | quote }}]
    verbs: [get, patch]
  {{- if not $busy.dryRun }}
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "lameduck.clusterName" . | quote }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "lameduck.clusterName" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "lameduck.objectName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- if or $aws.enabled $hasWebhooks (include "lameduck.handsOver" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "lameduck.objectName" . }}-state
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
rules:
  {{- if include "lameduck.handsOver" . }}
  # A replica copies the others' history. handover.yaml limits this right to their pods.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  {{- end }}
  {{- with include "lameduck.replaced" . | fromJson }}
  - apiGroups: [apps]
    resources: [{{ lower .kind }}s/scale]
    resourceNames: [{{ quote .metadata.name }}]
    verbs: [patch]
  {{- end }}
  {{- if $hasWebhooks }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "lameduck.admissionName" . }}]
    verbs: [get, patch]
  {{- end }}
  {{- if (.Values.guards.autoFix).enabled }}
  # A dry run of one shows whether the cluster takes the sleep action. A PodTemplate runs nothing.
  - {apiGroups: [""], resources: [podtemplates], verbs: [create]}
  {{- end }}
  {{- if $aws.enabled }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch{{ if not $aws.dryRun }}, get, create, patch, delete{{ end }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "lameduck.objectName" . }}-state
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "lameduck.objectName" . }}-state
subjects:
  - kind: ServiceAccount
    name: {{ include "lameduck.objectName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- with .Values.readers }}
{{- if not (include "lameduck.sharesHistory" $) }}
{{- fail "With hostNetwork, readers could port-forward to any port on the node's loopback. Remove readers, or allow that with exposeOnNode.history." }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lameduck.metadata" $ | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "lameduck.metadata" $ | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "lameduck.objectName" $ | quote }}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
