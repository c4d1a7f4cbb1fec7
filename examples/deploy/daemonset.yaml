# NOT RUN: this file is checked against Kubernetes' schema, and has never been applied.
#
# Runs `dmabuf-shim doctor --passive` on each node once a minute, and labels the node dmabuf-shim/check=pass or
# fail. Give the serving pods that nodeSelector. The reason for a failure is in the log of the container `doctor`.
# That reads only sysfs, so it needs no device and no privilege, and is safe beside running jobs. It does not
# compare bytes: qualify new nodes with check-cluster.yaml first.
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
      # Only the host's network namespace shows the NICs' interfaces and error counters.
      hostNetwork: true
      # A full `check` here would need the GPUs. From NVIDIA's GPU Operator 25.10, a pod that gets them through
      # NVIDIA_VISIBLE_DEVICES needs this line. The class does not exist on AMD nodes, or with the NRI plugin.
      # runtimeClassName: nvidia
      # Put the label and the taints of your GPU nodes here.
      nodeSelector: { your/gpu-node: "true" }
      tolerations:
        - { operator: Exists, effect: NoSchedule }
      securityContext: { runAsNonRoot: true, runAsUser: 65534, seccompProfile: { type: RuntimeDefault } }
      volumes:
        - { name: result, emptyDir: {} }
      containers:
        - name: doctor
          # Any small image that the Dockerfile beside this one was built on will do.
          image: your/dmabuf-shim-image
          command: [sh, -c]
          args:
            - |
              while :; do
                # A NIC whose firmware hangs also hangs a read of sysfs.
                if timeout --kill-after=5 40 dmabuf-shim doctor --passive --brief --expect-gpus 8 --expect-rails 8
                then verdict=pass; else verdict=fail; fi
                echo $verdict >/result/new && mv /result/new /result/verdict
                sleep 60
              done
          volumeMounts:
            - { name: result, mountPath: /result }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
        - name: label
          image: your/image-with-sh-and-kubectl
          command: [sh, -c]
          args:
            - |
              while sleep 10; do
                verdict=`cat /result/verdict` && [ "$verdict" != "$labelled" ] &&
                  kubectl label --overwrite node "$NODE" "dmabuf-shim/check=$verdict" && labelled=$verdict
              done
          env:
            - { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
          volumeMounts:
            - { name: result, mountPath: /result, readOnly: true }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
