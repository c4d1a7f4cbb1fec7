# NOT RUN: this file is checked against Kubernetes' schema, and has never been applied.
#
# Qualifies eight nodes. The report is the log of the pod with index 0:
#   kubectl logs --tail=-1 -l job-name=dmabuf-shim-check,batch.kubernetes.io/job-completion-index=0
apiVersion: v1
kind: Service
metadata: { name: dmabuf-shim-check }
spec:
  # A headless service gives each pod a name in DNS.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { job-name: dmabuf-shim-check }
---
apiVersion: batch/v1
kind: Job
metadata: { name: dmabuf-shim-check }
spec:
  completionMode: Indexed
  # These two and --nodes must be the same number.
  completions: 8
  parallelism: 8
  # A pod that fails is not started again, and does not end the others. This needs Kubernetes 1.29.
  backoffLimitPerIndex: 0
  template:
    spec:
      subdomain: dmabuf-shim-check
      restartPolicy: Never
      # If the serving pods have hostNetwork, set it here too. Without this DNS policy, --first-node would then not resolve.
      hostNetwork: false
      dnsPolicy: ClusterFirstWithHostNet
      # Put the taints of your GPU nodes here.
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
        - { key: amd.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: check
          # Use the serving image, and the serving pods' network settings, so that those are what is tested.
          image: your/serving-with-shim
          command: [dmabuf-shim, check, --cluster, --bandwidth]
          args:
            - --nodes=8
            - --first-node=dmabuf-shim-check-0.dmabuf-shim-check
            - --node-name=$(NODE)
            - --job-id=$(JOB_UID)
            # Pulling the image can take minutes.
            - --wait=900
          env:
            - { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - name: JOB_UID
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']" } }
          securityContext:
            capabilities:
              add: [IPC_LOCK]
          resources:
            # Asking for every GPU puts one pod on each node. The names are those of your device plugins.
            limits: { amd.com/gpu: 8, rdma/hca: 1 }
