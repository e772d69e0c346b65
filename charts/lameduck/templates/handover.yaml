{{- if and (include "lameduck.isEnabled" .) (include "lameduck.handsOver" .) (include "lameduck.limitsPortForwards" .) }}
{{- $name := printf "%s.handover" (include "lameduck.webhookName" .) }}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "lameduck.objectName" .) }}
# A Role cannot name a Deployment's pods, so this keeps the controller's port-forwards to pods
# whose names begin as theirs do. It applies to no other user.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {operations: [CONNECT], apiGroups: [""], apiVersions: [v1], resources: [pods/portforward]}
  matchConditions:
    - name: is-the-controller
      expression: {{ printf "request.userInfo.username == '%s'" $user | quote }}
  validations:
    - expression: {{ printf "request.name.replace('.', '-').startsWith('%s-')" (include "lameduck.workloadName" (list . true)) | quote }}
      message: lameduck's controller may port-forward only to its own replicas
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{- include "lameduck.objectLabels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
