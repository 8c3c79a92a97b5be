apiVersion: v1
kind: Namespace
metadata:
  name: stagger
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Separate from Stagger's namespace, because anyone who creates a Job can mount any Secret of its namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: stagger-tasks
  labels:
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: baseline
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: stagger-tasks
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stagger-worker
  namespace: stagger
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stagger-worker
  namespace: stagger-tasks
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [stagger-tasks]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stagger-worker
  namespace: stagger-tasks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stagger-worker
subjects:
  - kind: ServiceAccount
    name: stagger-worker
    namespace: stagger
