apiVersion: v1
kind: Namespace
metadata:
  name: shunt
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shunt
  namespace: shunt
data:
  shunt.toml: |
    # With the node's network, this is the node's loopback. The probes need it.
    metrics = "127.0.0.1:9748"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shunt
  namespace: shunt
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shunt
  # A node has one daemon at a time. Between two, Linux forwards.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shunt
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: shunt
          # Yours, from the Containerfile.
          image: shunt:0.1.0
          args: [run, --config, /etc/shunt/shunt.toml]
          # The runtime's usual profiles hide /proc/sys, which shunt's probe of multipath needs.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 9748, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9748, path: /healthz}
            periodSeconds: 15
            timeoutSeconds: 12
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9748, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 4
          volumeMounts:
            - {name: settings, mountPath: /etc/shunt, readOnly: true}
            - {name: state, mountPath: /run/shunt}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: shunt}
        # The next pod takes over the rules and stages that are noted there.
        - name: state
          hostPath: {path: /run/shunt, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
