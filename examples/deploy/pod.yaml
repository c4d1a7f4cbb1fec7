# NOT RUN: this file is checked against Kubernetes' schema, and has never been applied.
#
# Adds the shim to a pinned image without rebuilding it. An init container copies the files from any
# small image that the Dockerfile beside this one was built on, such as BASE=debian:12-slim.
apiVersion: v1
kind: Pod
metadata:
  name: prefill
spec:
  volumes:
    - name: shim
      emptyDir: {}
  initContainers:
    - name: copy-shim
      image: your/dmabuf-shim-image
      command: [sh, -c, "cd /usr/local && cp -r --parents bin/dmabuf-shim lib/dmabuf-shim /opt/shim"]
      volumeMounts:
        - { name: shim, mountPath: /opt/shim }
  containers:
    - name: server
      image: your/serving-image
      command: [/opt/shim/bin/dmabuf-shim, run, --]
      args: [python, -m, sglang.launch_server, --model-path, /model, --disaggregation-mode, prefill]
      volumeMounts:
        - { name: shim, mountPath: /opt/shim, readOnly: true }
      securityContext:
        capabilities:
          # Lifts the limit on locked memory, but only for an image that runs as root. For any other, set
          # LimitMEMLOCK=infinity in the systemd unit of the node's container runtime.
          add: [IPC_LOCK]
      resources:
        # The names are those of your cluster's device plugins.
        limits: { amd.com/gpu: 8, rdma/hca: 1 }
