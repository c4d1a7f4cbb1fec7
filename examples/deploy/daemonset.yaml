# NOT RUN: this file is checked against Kubernetes' schema, and has never been applied.
#
# Labels each node dmabuf-shim/check=pass once `dmabuf-shim check` has passed there. Give the serving
# pods that nodeSelector. To check a node again, delete its pod.
apiVersion: v1
kind: ServiceAccount
metadata: { name: dmabuf-shim-check, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: dmabuf-shim-check }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: dmabuf-shim-check }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dmabuf-shim-check }
subjects:
  - { kind: ServiceAccount, name: dmabuf-shim-check, namespace: kube-system }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: dmabuf-shim-check, namespace: kube-system }
spec:
  selector:
    matchLabels: { app: dmabuf-shim-check }
  template:
    metadata:
      labels: { app: dmabuf-shim-check }
    spec:
      serviceAccountName: dmabuf-shim-check
      # RoCE takes its addresses from the host's interfaces.
      hostNetwork: true
      # Put the label and the taints of your GPU nodes here.
      nodeSelector: { your/gpu-node: "true" }
      tolerations:
        - { operator: Exists, effect: NoSchedule }
      initContainers:
        - name: close-gate
          image: your/kubectl-image
          command: [kubectl, label, --overwrite, node, $(NODE), dmabuf-shim/check=pending]
          env:
            - { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
        - name: check
          # The serving image with the shim, so that its runtime and providers are the ones tested.
          image: your/serving-with-shim
          command: [dmabuf-shim, check]
          env:
            # Add the DMABUF_SHIM_* variables that the serving pods have.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
          # A request for the GPUs would keep them from the serving pods for good.
          securityContext: { privileged: true, runAsUser: 0 }
        - name: open-gate
          image: your/kubectl-image
          command: [kubectl, label, --overwrite, node, $(NODE), dmabuf-shim/check=pass]
          env:
            - { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
      containers:
        - name: idle
          image: your/serving-with-shim
          command: [sleep, infinity]
