{{- if and (include "lameduck.isEnabled" .) .Values.guards.busyPods.enabled }}
{{- $name := include "lameduck.admissionName" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "lameduck.webhookName" . | quote }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
{{- /*
The API server calls each entry once, and any refusal wins. The entries share a pool of connections,
so with three of them, a replica that has just died is seldom the only one that is called. Only an
owner's delete is repeated: it is retried often, and a repeated eviction would look like a drain.
*/}}
{{- $hasConditions := semverCompare ">=1.28-0" .Capabilities.KubeVersion.Version }}
{{- $repeats := and $hasConditions (gt (int .Values.replicas) 1) | ternary (list "delete-2" "delete-3") list }}
webhooks:
{{- range concat (list "delete" "eviction") $repeats }}
  - name: {{ . }}.hold.lameduck
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
    namespaceSelector:
      matchLabels:
        lameduck/busy-guard: enabled
        {{- with include "lameduck.text" $.Values.watchNamespace }}
        kubernetes.io/metadata.name: {{ quote . }}
        {{- end }}
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, {{ quote $.Release.Namespace }}]
    {{- if eq . "eviction" }}
    # No selector can see the labels of the pod that is evicted.
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}
    {{- else }}
    rules:
      - {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    objectSelector:
      matchLabels: {lameduck/busy-guard: enabled}
    {{- if has . $repeats }}
      matchExpressions:
        - {key: lameduck/state, operator: In, values: [busy, held, unknown]}
    matchConditions:
      - name: not-stopping
        expression: "!has(oldObject.metadata.deletionTimestamp)"
      - name: is-its-owner
        expression: >-
          request.userInfo.username in [
            'system:serviceaccount:kube-system:replicaset-controller',
            'system:serviceaccount:kube-system:statefulset-controller']
    {{- else if $hasConditions }}
    # The controller decides. These spare the kubelet and the others even the call.
    matchConditions:
      - name: not-stopping
        expression: "!has(oldObject.metadata.deletionTimestamp)"
      - name: not-kubernetes-itself
        expression: >-
          !request.userInfo.username.startsWith('system:node:')
          && !(request.userInfo.username in [
            'system:serviceaccount:kube-system:cronjob-controller',
            'system:serviceaccount:kube-system:daemon-set-controller',
            'system:serviceaccount:kube-system:device-taint-eviction-controller',
            'system:serviceaccount:kube-system:generic-garbage-collector',
            'system:serviceaccount:kube-system:job-controller',
            'system:serviceaccount:kube-system:namespace-controller',
            'system:serviceaccount:kube-system:node-controller',
            'system:serviceaccount:kube-system:pod-garbage-collector',
            'system:kube-scheduler'])
      - name: not-forced
        expression: >-
          request.userInfo.username in [
            'system:serviceaccount:kube-system:replicaset-controller',
            'system:serviceaccount:kube-system:statefulset-controller',
            'system:kube-controller-manager']
          || !(has(request.options.gracePeriodSeconds) && request.options.gracePeriodSeconds == 0)
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
